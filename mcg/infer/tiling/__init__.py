"""Cutting large frames into tiles, and joining what those show."""
