"""The model's fast forms."""

from mcg.model.folding.rules import fold

__all__ = ["fold"]
