"""Label formats, shards and augmentation."""
