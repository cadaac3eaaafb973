"""Finds events by reading the bucket itself, so that it works while Trino is down."""
