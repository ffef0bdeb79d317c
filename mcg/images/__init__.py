"""Decoding, resizing and drawing."""
