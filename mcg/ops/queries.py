"""Choosing the queries and moving their boxes. Neither op has a gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mcg.ops import native
from mcg.ops.native import kernels
from mcg.ops.registry import operator


def score_tokens(
    levels: Sequence[Tensor], spreads: Sequence[int], bias: Tensor, eps: float
) -> Tensor:
    """Each token's best logit after layer norm: (B, tokens of all levels).

    A level is (B, tokens, channels). The length of a token's first `spread` channels is its
    standard deviation. The next ones are its logits before the division by that and `bias`.
    """
    if native.has_kernel(levels[0]):
        return _score(
            [native.storable(x).contiguous() for x in levels], list(spreads), bias.contiguous(), eps
        )
    scores = []
    for x, spread in zip(map(native.real, levels), spreads, strict=True):
        scale = (x[..., :spread].square().sum(2, keepdim=True) + eps).rsqrt()
        scores.append((x[..., spread : spread + len(bias)] * scale + bias).amax(2))
    return torch.cat(scores, 1)


@operator("score_tokens")
def _score(levels: list[Tensor], spreads: list[int], bias: Tensor, eps: float) -> Tensor:
    scores, first = _empty_scores(levels, spreads, bias, eps), 0
    for x, spread in zip(levels, spreads, strict=True):
        kernels.score_tokens(x, spread, bias, eps, first, scores)
        first += x.shape[1]
    return scores


@torch.library.register_fake(_score)
def _empty_scores(levels: list[Tensor], spreads: Any, bias: Tensor, eps: float) -> Tensor:
    return bias.new_empty(levels[0].shape[0], sum(x.shape[1] for x in levels))


def refine(change: Tensor, boxes: Tensor, as_logits: bool, layer: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes after a change to their logits, and a linear layer and ReLU of those.

    Args:
        change: (rows, 4 or more).
        boxes: (rows, 4): cxcywh, or its logits if `as_logits`.
        layer: (5, channels): the layer's weights, and its bias.
    """
    if native.has_kernel(change):
        refined, hidden = _refine(
            native.storable(change).contiguous(), boxes.contiguous(), as_logits, layer.contiguous()
        )
    else:
        refined = ((boxes if as_logits else boxes.logit(1e-5)) + change[:, :4]).sigmoid()
        hidden = torch.addmm(layer[4], refined, layer[:4]).relu()
    return refined, hidden.to(change.dtype)


@operator("refine_boxes")
def _refine(change: Tensor, boxes: Tensor, as_logits: bool, layer: Tensor) -> tuple[Tensor, Tensor]:
    outputs = _empty_refined(change, boxes, as_logits, layer)
    kernels.refine(change, boxes, as_logits, layer, *outputs)
    return outputs


@torch.library.register_fake(_refine)
def _empty_refined(
    change: Tensor, boxes: Tensor, as_logits: bool, layer: Tensor
) -> tuple[Tensor, Tensor]:
    return boxes.new_empty(boxes.shape), change.new_empty(boxes.shape[0], layer.shape[1])
