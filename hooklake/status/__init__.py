"""How each source is doing, for the status pages and the `status` command."""
