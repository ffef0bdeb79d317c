"""Writing and reading WebDataset shards."""
