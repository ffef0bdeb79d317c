"""One reader per label format. Each has `find`, which returns None for data that is not its own."""
