"""Reading people's own files: as tables for `register`, and as events for `import`."""
