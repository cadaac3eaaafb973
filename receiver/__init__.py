"""The service that turns signed requests into raw segments."""
