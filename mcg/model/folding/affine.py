"""The algebra of folding."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.model.backbone import DualConv
from mcg.model.layers import ConvNorm
from mcg.model.neck import RepC3
from mcg.ops.norm.projection import batch_affine
from mcg.ops.norm.statistics import fusable, running_affine


def conv_with_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that does the work of both."""
    scale, shift = running_affine(norm)
    bias = shift if conv.bias is None else conv.bias * scale + shift
    return conv.weight * scale.view(-1, 1, 1, 1), bias


class Affine(NamedTuple):
    """weight @ x + bias"""

    weight: Tensor
    bias: Tensor

    @staticmethod
    def of(layer: Any, x: Tensor | None = None) -> "Affine":
        """A linear layer, or a 1×1 `ConvNorm` up to its activation.

        A norm that is training takes its statistics from the batch `x`, and updates its own.
        """
        if isinstance(layer, nn.Linear):
            return Affine(layer.weight, layer.bias)
        assert isinstance(layer, ConvNorm)
        if layer.norm.training:
            assert x is not None
            return Affine(*batch_affine(x, layer.conv.weight.flatten(1), *fusable(x, layer.norm)))
        weight, bias = conv_with_norm(layer.conv, layer.norm)
        return Affine(weight.flatten(1), bias)

    @staticmethod
    def stacked(*layers: "Affine") -> "Affine":
        """One layer for several that share an input."""
        return Affine(*(torch.cat(parts) for parts in zip(*layers, strict=True)))

    def after(self, first: "Affine") -> "Affine":
        return Affine(self.weight @ first.weight, self.bias.addmv(self.weight, first.bias))

    def padded(self, multiple: int = 8) -> "Affine":
        """With outputs of zero added, since tensor cores want whole 16-byte rows."""
        more = -len(self.bias) % multiple
        return Affine(F.pad(self.weight, (0, 0, 0, more)), F.pad(self.bias, (0, more)))

    def to(self, dtype: torch.dtype) -> "Affine":
        return Affine(*(tensor.to(dtype).contiguous() for tensor in self))


def fusion_layers(
    weight: Tensor, first_width: int, project: Affine | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Splits a 1×1 convolution of two concatenated maps into one for each, and their bias.

    The second takes in the projection that comes before it, if there is one.
    """
    first, second = weight.split([first_width, weight.shape[1] - first_width], 1)
    if project is None:
        return first, second, None
    return first, second @ project.weight, second @ project.bias


def first_width(fuse: RepC3, second_width: int) -> int:
    return fuse.main.conv.in_channels - second_width


def dense_dual(dual: DualConv) -> Tensor:
    """The 3×3 kernel that does the work of both branches."""
    grouped, groups = dual.grouped.weight.permute(0, 2, 3, 1), dual.grouped.groups
    blocks = grouped.unflatten(0, (groups, -1)).movedim(0, -1).diag_embed(dim1=0, dim2=4)
    centre = F.pad(dual.pointwise.weight.flatten(1)[:, None, None], (0, 0, 1, 1, 1, 1))
    return (centre + blocks.flatten(4).flatten(0, 1)).permute(0, 3, 1, 2)


def pooled_kernel(pointwise: Tensor) -> Tensor:
    """A 2×2 average pool before a 1×1 convolution is one 2×2 convolution with a stride of 2."""
    return (pointwise.expand(-1, -1, 2, 2).permute(0, 2, 3, 1) / 4).contiguous().permute(0, 3, 1, 2)
