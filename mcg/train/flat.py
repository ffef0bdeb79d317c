"""Many tensors side by side in one buffer, so that one launch serves them all."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from mcg.runtime.torch_private import copy_all

ALIGNMENT = 8  # elements, which keeps each tensor on the 16 bytes that vector loads need


class Flat:
    """A layout. Each tensor keeps its shape and strides, and the gaps hold zeros."""

    def __init__(self, like: Sequence[Tensor]) -> None:
        self.forms = [(one.shape, torch.empty_like(one, device="meta").stride()) for one in like]
        self.starts = [0, *accumulate(one.numel() + -one.numel() % ALIGNMENT for one in like)]

    def zeros(self, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return like.new_zeros(self.starts[-1], dtype=dtype)

    def views(self, buffer: Tensor) -> list[Tensor]:
        pairs = zip(self.forms, self.starts, strict=False)
        return [buffer.as_strided(*form, start) for form, start in pairs]


class Buffer:
    """A flat tensor and its views."""

    def __init__(self, layout: Flat, like: Tensor) -> None:
        self.whole = layout.zeros(like)
        self.parts = layout.views(self.whole)

    def fill(self, tensors: Sequence[Tensor]) -> Tensor:
        copy_alike(self.parts, tensors)
        return self.whole

    def adopt(self, tensors: Sequence[Tensor]) -> None:
        """From now on, the tensors live here."""
        self.fill([tensor.detach() for tensor in tensors])
        for tensor, part in zip(tensors, self.parts, strict=True):
            tensor.data = part


def copy_alike(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """One pair with other strides would make every copy a launch of its own, so it goes first."""
    pairs = []
    for target, source in zip(targets, sources, strict=True):
        axes = zip(target.shape, target.stride(), source.stride(), strict=True)
        if any(size > 1 and one != other for size, one, other in axes):
            target.copy_(source)
        else:
            pairs.append(
                (
                    target,
                    source.as_strided(target.shape, target.stride())
                    if target.dim() > 1 and target.stride() != source.stride()
                    else source,
                )
            )
    copy_all([target for target, _ in pairs], [source for _, source in pairs])
