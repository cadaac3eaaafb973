"""The read-only pages on the admin port."""
