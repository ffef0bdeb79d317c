"""The decoder's inference form, which never builds the memory.

Its 33,600 tokens would be projected once for selection and once for each layer, only to be read at
a few points. All those projections are linear, so the neck's maps are read first instead.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from mcg import ops
from mcg.model.decoder import HEADS, Decoder, DecoderLayer, DeformableAttention
from mcg.model.folding.affine import Affine
from mcg.model.selection import QuerySelection, anchors
from mcg.ops.deform_attention import Shapes
from mcg.ops.dense import linear

Maps = Any  # the neck's list of maps, which the plain layers would take as one tensor of tokens


def fold_decoder(decoder: Decoder, dtype: torch.dtype) -> Decoder:
    """In place. From then on, the list of maps stands in for the memory."""
    levels = [Affine.of(project) for project in decoder.memory.project]
    decoder.memory = nn.Identity()  # type: ignore[assignment]
    decoder.selection = _Selection(decoder.selection, levels, dtype)
    for layer in decoder.layers:
        assert isinstance(layer, DecoderLayer)
        layer.cross_attention = _SampleFirst(layer.cross_attention, levels, dtype)
    return decoder


def _tokens(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)


class _Selection(QuerySelection):
    """Layer norm divides by a length, so a token's best logit needs that length and little else."""

    def __init__(self, plain: QuerySelection, levels: list[Affine], dtype: torch.dtype) -> None:
        self.__dict__ = plain.__dict__  # takes over its layers
        self.anchors = cache(anchors)
        self.levels = [Affine(weight.to(dtype), bias.to(dtype)) for weight, bias in levels]
        classify = Affine.of(self.heads.classify).after(
            Affine(self.norm.weight.diag(), self.norm.bias)
        )
        self.class_bias = classify.bias
        self.spreads, self.directions = nn.ModuleList(), nn.ModuleList()
        for level in levels:
            weight, bias = Affine.of(self.project).after(level)
            centred = torch.cat([weight, bias[:, None]], 1)
            centred -= centred.mean(0)
            # R gives the same lengths as the whole matrix, in fewer rows where the map is narrow.
            short = torch.linalg.qr(centred.cpu()).R.to(centred.device) * len(bias) ** -0.5
            for layers, matrix in (
                (self.spreads, short),
                (self.directions, classify.weight @ centred),
            ):
                padded = nn.functional.pad(matrix, (0, 0, 0, -len(matrix) % 8))  # for tensor cores
                layers.append(Affine(padded[:, :-1], padded[:, -1]).conv(dtype))

    def score_all(self, maps: Maps) -> Tensor:
        scores = []
        for x, spread, direction in zip(maps, self.spreads, self.directions, strict=True):
            length = torch.linalg.vector_norm(
                _tokens(spread(x)), dim=2, dtype=self.class_bias.dtype
            )
            scale = (length.square() + self.norm.eps).rsqrt()[..., None]
            logits = _tokens(direction(x))[..., : len(self.class_bias)] * scale + self.class_bias
            scores.append(logits.amax(2))
        return torch.cat(scores, 1)

    def pick(self, maps: Maps, chosen: Tensor) -> Tensor:
        picked, first = None, 0
        for x, level in zip(map(_tokens, maps), self.levels, strict=True):
            index = (chosen - first)[..., None]
            tokens = linear(x.take_along_dim(index.clamp(0, x.shape[1] - 1), 1), *level)
            picked = tokens if picked is None else tokens.where(index >= 0, picked)
            first += x.shape[1]
        assert picked is not None
        return picked


class _SampleFirst(DeformableAttention):
    def __init__(
        self, plain: DeformableAttention, levels: list[Affine], dtype: torch.dtype
    ) -> None:
        self.__dict__ = plain.__dict__  # takes over its layers
        values = [Affine.of(self.value).after(level) for level in levels]
        del self.value
        # (heads, inputs, head width) and (heads, levels, head width)
        self.matrices = [
            v.weight.unflatten(0, (HEADS, -1)).mT.to(dtype).contiguous() for v in values
        ]
        self.biases = torch.stack([value.bias.view(HEADS, -1) for value in values], 1).to(dtype)
        self.sides = cache(_sides)

    def forward(self, queries: Tensor, cxcywh: Tensor, maps: Maps, shapes: Shapes) -> Tensor:
        xy, weights = self.points(queries, cxcywh)
        # A bias counts as far as its sample lies on the map: outside, the values are zero.
        sides = self.sides(tuple(shapes), xy.device)
        on_map = (torch.minimum(xy, 1 - xy) * sides + 0.5).clamp(0, 1)
        shares = (weights * on_map[..., 0] * on_map[..., 1]).sum(4).flatten(0, 1)
        total = shares.transpose(0, 1).to(self.biases.dtype) @ self.biases
        for i, (x, matrix) in enumerate(zip(maps, self.matrices, strict=True)):
            points = xy[:, :, :, i, None], weights[:, :, :, i, None]
            sampled = ops.deformable_attention(_tokens(x)[:, :, None], [shapes[i]], *points)
            total = total.baddbmm(sampled.flatten(0, 1).transpose(0, 1), matrix)
        return self.output(total.transpose(0, 1).reshape(queries.shape))


def _sides(shapes: Shapes, device: torch.device) -> Tensor:
    """(levels, 1, 2): width and height."""
    return torch.tensor([[shape[::-1]] for shape in shapes], device=device)
