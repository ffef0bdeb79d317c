"""Boxes and sizes, with each conversion written once."""
