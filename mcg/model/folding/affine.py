"""The algebra of folding."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mcg.model.layers import ConvNorm
from mcg.ops.context_guided import running_affine
from mcg.ops.folded_conv import Activation, FoldedConv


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
    def of(layer: nn.Module) -> "Affine":
        """A linear layer, or a 1×1 `ConvNorm` up to its activation."""
        if isinstance(layer, nn.Linear):
            return Affine(layer.weight, layer.bias)
        assert isinstance(layer, ConvNorm)
        weight, bias = conv_with_norm(layer.conv, layer.norm)
        return Affine(weight.flatten(1), bias)

    def after(self, first: "Affine") -> "Affine":
        return Affine(self.weight @ first.weight, self.weight @ first.bias + self.bias)

    def conv(self, dtype: torch.dtype, activation: Activation = None) -> FoldedConv:
        return FoldedConv(self.weight[..., None, None], self.bias, dtype, activation)
