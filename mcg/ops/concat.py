"""Concatenation whose gradients come back dense."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mcg.ops.native import has_kernel


def concat(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat` along dimension 1. That hands back slices of one gradient, on which the CPU's
    batch norm and upsampling run ten times slower.
    """
    first = tensors[0]
    if first.is_cpu and first.requires_grad and has_kernel(first):
        return _Concat.apply(*tensors)
    return torch.cat(list(tensors), 1)


class _Concat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.sizes = [tensor.shape[1] for tensor in tensors]
        return torch.cat(tensors, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.clone() for part in grad.split(ctx.sizes, 1))  # keeps the layout
