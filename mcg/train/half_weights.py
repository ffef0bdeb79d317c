"""Rounds a part's weights to half precision all at once, where autocast takes two launches each."""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from mcg.model.backbone import DeformableConv, DualConv
from mcg.model.folding.training import Form
from mcg.model.layers import ConvNorm, Linear
from mcg.train.flat import Flat, copy_alike

# Their convolutions and linear layers always run under autocast. Others' may not.
_AUTOCAST = (ConvNorm, DeformableConv, DualConv, Linear)


class HalfWeights(nn.Module):
    def __init__(self, part: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.part, self.dtype = part, dtype
        layers = [
            one for block in part.modules() if type(block) in _AUTOCAST for one in block.modules()
        ]
        rounded = {
            id(p)
            for one in layers
            if isinstance(one, nn.Conv2d | nn.Linear)
            for p in one.parameters()
        }
        precise = (one for form in part.modules() if isinstance(form, Form) for one in form.precise)
        rounded -= {id(parameter) for layer in precise for parameter in layer.parameters()}
        self.weights = {
            name: p for name, p in part.named_parameters() if id(p) in rounded and p.requires_grad
        }
        self.layout = Flat(list(self.weights.values()))

    def forward(self, *inputs: Any) -> Any:
        if not self.weights:
            return self.part(*inputs)
        halves = _Cast.apply(self.layout, self.dtype, *self.weights.values())
        return functional_call(
            self.part, dict(zip(self.weights, halves, strict=True)), inputs, tie_weights=False
        )


def split_into_halves(model: nn.Module, dtype: torch.dtype) -> None:
    """In place: each part rounds its own weights, so its gradients are ready before the next's."""
    stages = [
        name for name, _ in model.named_modules() if re.fullmatch(r"backbone\.stages\.\d", name)
    ]
    for name in (*stages, "encoder", "neck", "decoder"):
        model.set_submodule(name, HalfWeights(model.get_submodule(name), dtype))


def _converted(layout: Flat, dtype: torch.dtype, tensors: tuple[Tensor, ...]) -> list[Tensor]:
    views = layout.views(tensors[0].new_empty(layout.starts[-1], dtype=dtype))
    copy_alike(views, tensors)
    return views


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: Flat, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.layout, ctx.dtype = layout, weights[0].dtype
        return tuple(_converted(layout, dtype, weights))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_converted(ctx.layout, ctx.dtype, grads)
