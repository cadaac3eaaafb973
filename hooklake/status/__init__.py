"""How each source is doing, for the status page and for `hooklake status`."""
