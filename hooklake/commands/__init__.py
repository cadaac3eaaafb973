"""What the commands do. `hooklake.cli` imports each only when it is called."""
