"""The encoder's and the decoder's inference forms, which save launches above all."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg import ops
from mcg.model.cascaded_attention import (
    CascadedGroupAttention,
    CascadeHead,
    from_windows,
    to_windows,
)
from mcg.model.decoder import HEADS, POINTS, Decoder, DecoderLayer
from mcg.model.encoder import Encoder
from mcg.model.folding.affine import Affine, conv_with_norm
from mcg.model.folding.layers import Mlp
from mcg.model.folding.memory import Grid, Memory, Readers, sampled_first
from mcg.model.heads import Predictions
from mcg.ops.dense import add_linear_, linear
from mcg.ops.queries import refine
from mcg.ops.windows import cascade_head_


class FoldedCascade(nn.Module):
    """Two launches for each head."""

    def __init__(self, plain: CascadedGroupAttention, dtype: torch.dtype) -> None:
        super().__init__()
        self.output, self.heads = Affine.of(plain.output).to(dtype), []
        for head in plain.heads:
            assert isinstance(head, CascadeHead)
            weight, bias = conv_with_norm(head.mix_query.conv, head.mix_query.norm)
            mix = torch.cat([weight.flatten(1).T, bias[None]])
            self.heads.append((Affine.of(head.project).to(dtype), mix, head.bias))

    def forward(self, x: Tensor) -> Tensor:
        inputs = to_windows(x).flatten(1, 2)
        joined, parts = torch.empty_like(inputs), inputs.flatten(0, 1).chunk(len(self.heads), 1)
        for number, (project, mix, bias) in enumerate(self.heads):
            projected = F.linear(parts[number], *project).unflatten(0, inputs.shape[:2])
            cascade_head_(projected, mix, bias, number, inputs, joined)
        return from_windows(linear(joined, *self.output), x.shape)


class FoldedEncoder(nn.Module):
    def __init__(
        self, plain: Encoder, project: nn.Module, attention: nn.Module, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.project, self.attention, self.norms = project, attention, plain.norms
        self.feed_forward, self.dtype = Mlp(plain.feed_forward, dtype), dtype

    def forward(self, c5: Tensor) -> Tensor:
        x = self.project(c5).permute(0, 2, 3, 1).to(self.dtype)
        x = ops.add_layer_norm(x, self.attention(x), self.norms[0]).to(self.dtype)
        x = ops.add_layer_norm(x, self.feed_forward(x), self.norms[1])
        return x.permute(0, 3, 1, 2).to(c5.dtype)


class _Layer(nn.Module):
    """The position code is never built: one product gives its part of everything that reads it."""

    def __init__(self, plain: DecoderLayer, position: Affine, dtype: torch.dtype) -> None:
        super().__init__()
        own, cross = plain.self_attention, plain.cross_attention
        query, key, value = map(Affine.of, (own.query, own.key, own.value))
        sampling = Affine.stacked(Affine.of(cross.offsets), Affine.of(cross.weights))
        blind = Affine(torch.zeros_like(value.weight), value.bias)
        self.position = Affine.stacked(query, key, blind, sampling).after(position).to(dtype)
        self.attention = Affine.stacked(query, key, value).weight.to(dtype)
        self.sampling, self.norms = sampling.weight.to(dtype), plain.norms
        self.outputs = [Affine.of(layer).to(dtype) for layer in (own.output, cross.output)]
        self.feed_forward, self.regress = (
            Mlp(plain.feed_forward, dtype),
            Mlp(plain.heads.regress, dtype),
        )

    def forward(
        self, x: Tensor, hidden: Tensor, cxcywh: Tensor, memory: Memory, reader: int
    ) -> Tensor:
        """`hidden` is the position code's first layer."""
        rows, start = linear(hidden, *self.position), len(self.attention)
        three = add_linear_(rows[:, :start], x, self.attention).view(*x.shape[:2], 3, HEADS, -1)
        attended = F.scaled_dot_product_attention(*three.permute(2, 0, 3, 1, 4))
        x = self._add(x, linear(attended.transpose(1, 2).flatten(2), *self.outputs[0]), 0)
        add_linear_(rows[:, start:], x, self.sampling)
        read = memory.read(reader, rows.unflatten(0, x.shape[:2]), cxcywh, POINTS, start)
        x = self._add(x, linear(read, *self.outputs[1]), 1)
        return self._add(x, self.feed_forward(x), 2)

    def _add(self, x: Tensor, y: Tensor, norm: int) -> Tensor:
        return ops.add_layer_norm(x, y, self.norms[norm])


class FoldedDecoder(nn.Module):
    def __init__(self, plain: Decoder, dtypes: tuple[torch.dtype, torch.dtype]) -> None:
        super().__init__()
        self.plain, self.dtypes, dtype = plain, dtypes, dtypes[1]
        self.levels = [Affine.of(project) for project in plain.memory.project]
        first, second = Affine.of(plain.box_code.first), Affine.of(plain.box_code.second)
        self.box_code = torch.cat([first.weight.T, first.bias[None]])
        layers = [plain.layer(number) for number in range(len(plain.layers))]
        self.layers = nn.ModuleList(_Layer(layer, second, dtype) for layer in layers)
        self.regress, self.token_bias = (
            Mlp(plain.selection.heads.regress, dtype),
            plain.selection.project.bias.to(dtype),
        )
        self.classes = layers[-1].heads.classify.out_features
        self.classify = Mlp([layers[-1].heads.classify], dtype)
        self._readers: dict[tuple[bool, ...], Readers] = {}
        self._grids: dict[torch.Size, Grid] = {}

    def memory(self, maps: list[Tensor]) -> Memory:
        way = sampled_first(maps, self.plain.selection.queries)
        if way not in self._readers:
            self._readers[way] = Readers(self.plain, self.levels, way, self.dtypes, shorten=True)
        return Memory(maps, self._readers[way])

    @torch.no_grad()
    def forward(self, maps: list[Tensor], noisy: None = None) -> Predictions:
        selection, memory, size = self.plain.selection, self.memory(maps), maps[0].shape[2:]
        if size not in self._grids:
            self._grids[size] = Grid.of(maps)
        x, boxes = memory.select(selection, self._grids[size])
        x = ops.add_layer_norm(x, self.token_bias.expand_as(x), selection.norm)
        cxcywh, hidden = self._refine(self.regress(x), boxes, as_logits=True)
        for reader, layer in enumerate(self.layers, 1):
            assert isinstance(layer, _Layer)
            x = layer(x, hidden, cxcywh, memory, reader)
            cxcywh, hidden = self._refine(layer.regress(x), cxcywh)
        return Predictions(
            self.classify(x)[..., : self.classes].to(cxcywh.dtype).contiguous(), cxcywh
        )

    def _refine(
        self, change: Tensor, boxes: Tensor, as_logits: bool = False
    ) -> tuple[Tensor, Tensor]:
        cxcywh, hidden = refine(change.flatten(0, 1), boxes.flatten(0, 1), as_logits, self.box_code)
        return cxcywh.view(boxes.shape), hidden
