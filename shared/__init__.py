"""What the receiver and the compactor have in common."""
