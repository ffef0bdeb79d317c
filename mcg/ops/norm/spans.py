"""How the norm's kernels cut an NHWC map into spans of pixels, one for each block."""

import torch
from torch import Tensor

from mcg.ops import native
from mcg.ops.native import kernels, real_dtype

TURN = 256 * 8  # the elements that a GPU's block reads at once
WAVE = 528  # blocks that fill a large GPU


def spans_per_image(x: Tensor, summing: bool = False) -> int:
    """Short spans keep every core busy. Longer ones write fewer rows of partial sums."""
    batch, height, width, channels = x.shape
    if not native.on_gpu(x):
        return max(1, min(height * width // 256, 64 // batch))
    turns = min(max(x.numel() // (2 * WAVE * TURN), 4 if summing else 2), 8)
    spans = height * width * channels // (turns * TURN)
    return max(1, min(spans, height * width, WAVE // batch if summing else spans))


def empty_sums(x: Tensor, rows: int, norms: int = 1, most: int = WAVE) -> Tensor:
    """(B, spans, rows, norms · C), for a kernel to fill."""
    shape = len(x), min(most, spans_per_image(x, summing=True)), rows, norms * x.shape[3]
    return x.new_empty(shape, dtype=real_dtype(x))


def column_sums(matrix: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`matrix.sum(0)`, as `dtype` or else in float32 or wider. torch's is several times slower."""
    rows, channels = matrix.shape
    # A block reads only a few columns, so a long matrix first goes in runs that fit in the cache.
    runs = rows // 2048 if native.on_gpu(matrix) else rows // 128
    if runs >= (8 if native.on_gpu(matrix) else 2):
        partial = matrix.new_empty(runs, channels, dtype=real_dtype(matrix))
        kernels.column_sums(matrix, partial)
        return column_sums(partial).to(dtype or partial.dtype)
    sums = matrix.new_empty(1, channels, dtype=dtype or real_dtype(matrix))
    kernels.column_sums(matrix, sums)
    return sums[0]
