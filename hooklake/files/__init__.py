"""`register`: an analyst's own files as tables, to join events to."""
