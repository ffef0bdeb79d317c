"""How the context-guided kernels cut an NHWC map into spans of pixels, one for each team."""

from torch import Tensor

from mcg.ops import native


def spans_per_image(x: Tensor, sums: int = 0) -> int:
    """Short spans keep every core busy. Longer ones write fewer rows of partial `sums`."""
    length = min(max(x.numel() >> 21, 2), 64) if native.on_gpu(x) else 32
    return max(1, x.shape[1] * x.shape[2] // max(length, min(16 * sums, 128)))


def empty_sums(x: Tensor, sums: int) -> Tensor:
    """(B, spans, sums, C), for a kernel to fill."""
    shape = x.shape[0], spans_per_image(x, sums), sums, x.shape[3]
    return x.new_empty(shape, dtype=native.real_dtype(x))
