"""The model's fast forms. Each is checked against the plain model as it is built."""

from mcg.model.folding.inference import fold
from mcg.model.folding.training import fold_for_training

__all__ = ["fold", "fold_for_training"]
