"""The deformable decoder, which refines each query's box layer by layer."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg import ops
from mcg.model.config import ModelConfig
from mcg.model.heads import Heads, Predictions
from mcg.model.layers import ConvNorm, Linear, SelfAttention, mlp, xavier
from mcg.model.selection import QuerySelection
from mcg.ops.deform_attention import Shapes

HEADS = 8
POINTS = 4

# Cross-attention: from a layer's number, its queries and their `cxcywh` to what they read.
Attend = Callable[..., Tensor]


class NoisyQueries(NamedTuple):
    """Extra queries for denoising training. They follow the Q ordinary ones."""

    labels: Tensor  # (B, N); the class count marks padding
    cxcywh: Tensor  # (B, N, 4)
    visible: Tensor  # (B, Q + N, Q + N): true where a row may attend to a column


class Memory(nn.Module):
    """Projects the neck's maps to one width, and lists their pixels as tokens."""

    def __init__(self, map_widths: list[int], width: int) -> None:
        super().__init__()
        self.project = nn.ModuleList(ConvNorm(inputs, width) for inputs in map_widths)

    def forward(self, maps: list[Tensor]) -> Tensor:
        levels = [project(x) for project, x in zip(self.project, maps, strict=True)]
        return torch.cat([level.flatten(2).mT for level in levels], 1)


class DeformableAttention(nn.Module):
    """Each head samples a few points around the query's box on every level."""

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.offsets = Linear(width, HEADS * levels * POINTS * 2)
        self.weights = Linear(width, HEADS * levels * POINTS)
        self.value, self.output = Linear(width, width), Linear(width, width)
        xavier(self.value)
        xavier(self.output)
        for parameter in (self.offsets.weight, *self.weights.parameters()):
            nn.init.zeros_(parameter)
        # Each head starts on its own ray, with its points evenly spaced out to the box's edge.
        angles = torch.arange(HEADS) * (2 * math.pi / HEADS)
        rays = F.normalize(torch.stack([angles.cos(), angles.sin()], 1), math.inf)
        points = rays[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
        self.offsets.bias = nn.Parameter(points.repeat(1, levels, 1, 1).flatten())

    def forward(self, queries: Tensor, cxcywh: Tensor, memory: Tensor, shapes: Shapes) -> Tensor:
        value = self.value(memory).unflatten(2, (HEADS, -1))
        attended = ops.deformable_attention(value, shapes, *self.points(queries, cxcywh))
        return self.output(attended.flatten(2))

    def points(self, queries: Tensor, cxcywh: Tensor) -> tuple[Tensor, Tensor]:
        """Where to sample, (B, Q, heads, levels, points, 2), and each sample's weight."""
        offsets = self.offsets(queries).unflatten(2, (HEADS, -1, POINTS, 2))
        weights = self.weights(queries).unflatten(2, (HEADS, -1)).softmax(3, cxcywh.dtype)
        centre, size = cxcywh[:, :, None, None, None].chunk(2, -1)
        return centre + offsets * (size / (2 * POINTS)), weights.unflatten(3, (-1, POINTS))


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.decoder_width
        self.self_attention = SelfAttention(width, HEADS)
        self.cross_attention = DeformableAttention(width, len(config.decoder_strides))
        self.feed_forward = mlp(width, config.decoder_hidden, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.heads = Heads(width, config.classes)

    def forward(
        self,
        x: Tensor,
        position: Tensor,
        attend: Callable[[Tensor], Tensor],
        visible: Tensor | None,
    ) -> Tensor:
        x = ops.add_layer_norm(x, self.self_attention(x, position, visible), self.norms[0])
        x = ops.add_layer_norm(x, attend(x + position), self.norms[1])
        return ops.add_layer_norm(x, self.feed_forward(x), self.norms[2])


class BoxCode(nn.Module):
    """A box's position code."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(4, 2 * width), Linear(2 * width, width)
        xavier(self.second)

    def forward(self, cxcywh: Tensor) -> Tensor:
        # Half precision would move a box by more than a small object's width.
        with torch.autocast(cxcywh.device.type, enabled=False):
            hidden = self.first(cxcywh)
        return self.second(hidden.relu().to(self.second.weight.dtype))


def _refine(cxcywh: Tensor, change: Tensor) -> Tensor:
    return (cxcywh.logit(1e-5) + change).sigmoid()


class Decoder(nn.Module):
    def __init__(self, map_widths: list[int], config: ModelConfig) -> None:
        super().__init__()
        width = config.decoder_width
        self.memory = Memory(map_widths, width)
        self.selection = QuerySelection(width, config.classes, config.queries)
        self.box_code = BoxCode(width)
        self.label_table = nn.Embedding(config.classes + 1, width, padding_idx=config.classes)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))

    def forward(self, maps: list[Tensor], noisy: NoisyQueries | None = None) -> Predictions:
        shapes = [(x.shape[2], x.shape[3]) for x in maps]
        memory = self.memory(maps)

        def attend(layer: int, queries: Tensor, cxcywh: Tensor) -> Tensor:
            return self.layer(layer).cross_attention(queries, cxcywh, memory, shapes)

        tokens, selected = self.selection(memory, shapes)
        return self.decode(tokens, selected, attend, noisy)

    def layer(self, number: int) -> DecoderLayer:
        layer = self.layers[number]
        assert isinstance(layer, DecoderLayer)
        return layer

    def decode(
        self, tokens: Tensor, selected: Predictions, attend: Attend, noisy: NoisyQueries | None
    ) -> Predictions:
        x, cxcywh, visible = tokens.detach(), selected.cxcywh.detach(), None
        if noisy is not None:
            x = torch.cat([x, self.label_table(noisy.labels).to(x.dtype)], 1)
            cxcywh, visible = torch.cat([cxcywh, noisy.cxcywh], 1), noisy.visible

        # Selection has nothing to say of the noisy queries, so its stage is padded.
        padding = (0, 0, 0, x.shape[1] - tokens.shape[1])
        logits, boxes = ([F.pad(tensor, padding)] for tensor in selected)
        for number in range(len(self.layers)):
            layer, given = self.layer(number), cxcywh.detach()
            x = layer(x, self.box_code(given), partial(attend, number, cxcywh=given), visible)
            # A box's loss reaches the change that the layer before made, but no further back.
            change = layer.heads.regress(x)
            boxes.append(_refine(cxcywh, change))
            cxcywh = _refine(given, change) if self.training else boxes[-1]
            if self.training or number == len(self.layers) - 1:
                logits.append(layer.heads.classify(x))
        if self.training:
            return Predictions(torch.stack(logits).to(cxcywh.dtype), torch.stack(boxes))
        return Predictions(logits[-1].to(cxcywh.dtype), cxcywh)
