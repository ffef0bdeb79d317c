"""The order and augmentation of training images."""
