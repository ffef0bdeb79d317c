"""Batch norm, with the sum and activation that follow it."""

from mcg.ops.norm.functions import batch_norm, split_norm

__all__ = ["batch_norm", "split_norm"]
