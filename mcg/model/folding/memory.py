"""The decoder's memory, without building it.

Its 33,600 tokens would be projected once, then again for selection and for each layer, only to be
read at a few points. All of that is linear, so a large map is sampled first and only the samples
are projected. A small map goes through all its projections in one product.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.model.decoder import HEADS, Decoder
from mcg.model.folding.affine import Affine
from mcg.model.selection import QuerySelection, anchors
from mcg.ops import native
from mcg.ops.dense import linear
from mcg.ops.queries import score_tokens
from mcg.ops.sample_levels import MOST_LEVELS, Levels, Slice

SELECTION = 0  # among the memory's readers; the layers follow

# Tokens for each query, above which a map is sampled first. A GPU projects faster than it gathers.
SAMPLE_FIRST = {"gpu": 24, "cpu": 8}


class Grid(NamedTuple):
    """What depends only on the maps' sizes."""

    boxes: Tensor  # (2, tokens, 4): each anchor's logits, and a point at its centre
    inside: Tensor  # (tokens,)
    raw: Tensor  # (tokens, ...): offsets and logits that read only the token's own level

    @staticmethod
    def of(maps: Sequence[Tensor]) -> "Grid":
        shapes, device = [(x.shape[2], x.shape[3]) for x in maps], maps[0].device
        logits, inside = anchors(shapes, device)
        real, centres, raw = native.real_dtype(maps[0]), [], []
        for level, (height, width) in enumerate(shapes):
            y, x = (
                torch.arange(n, device=device, dtype=real).add(0.5) / n for n in (height, width)
            )
            centres.append(F.pad(torch.cartesian_prod(y, x).flip(1), (0, 2)))
            own = (torch.arange(len(maps), device=device) == level).log().repeat(HEADS)
            raw.append(F.pad(own, (2 * len(own), 0)).to(maps[0].dtype).expand(height * width, -1))
        points = torch.cat(centres).where(inside[:, None], -1)  # off the map, where all is zero
        return Grid(torch.stack([logits.to(real), points]), inside, torch.cat(raw))


def sampled_first(maps: Sequence[Tensor], queries: int) -> tuple[bool, ...]:
    least = queries * SAMPLE_FIRST["gpu" if native.on_gpu(maps[0]) else "cpu"]
    return tuple(x.shape[2] * x.shape[3] > least for x in maps)


class Readers:
    """The weights from the neck's maps to what selection and each layer read of the memory."""

    def __init__(
        self,
        decoder: Decoder,
        levels: Sequence[Affine],
        sample_first: Sequence[bool],
        dtypes: tuple[torch.dtype, torch.dtype],
        shorten: bool = False,
    ) -> None:
        """`dtypes` are the maps' and the queries'. `shorten` spends time here to save it later."""
        selection, width = decoder.selection, decoder.selection.project.out_features
        values = [decoder.layer(i).cross_attention.value for i in range(len(decoder.layers))]
        # An edge token counts as zeros before selection's projection, whose bias is added later.
        first = Affine(selection.project.weight, torch.zeros_like(selection.project.bias))
        weight, bias = Affine.stacked(first, *map(Affine.of, values))
        # A level's bias is one more input, worth the weight that fell on that level's map.
        columns = torch.cat(
            [one.weight for one in levels] + [one.bias[:, None] for one in levels], 1
        )
        sizes = [*(one.weight.shape[1] for one in levels), len(levels)]
        *matrices, biases = (weight @ columns).split(sizes, 1)
        with torch.no_grad():
            self.scoring = _Scoring(
                selection, [m[:width] for m in matrices], biases[:width], dtypes[0], shorten
            )
        pairs = list(zip(matrices, sample_first, strict=True))
        self.projections = [None if later else matrix.to(dtypes[0]) for matrix, later in pairs]
        self.channels, self.width = sizes[:-1], width
        same = torch.eye(width // HEADS, dtype=weight.dtype, device=weight.device).repeat(
            len(weight) * HEADS // width, 1
        )
        parts = [matrix if later else same for matrix, later in pairs]
        parts.append(F.pad(biases + bias[:, None], (0, MOST_LEVELS - len(levels))))
        self.heads = (
            torch.cat(parts, 1).to(dtypes[1]).unflatten(0, (len(values) + 1, HEADS, -1)).unbind()
        )

    def slices(self, reader: int) -> list[Slice]:
        own = Slice(reader * self.width, self.width // HEADS, self.width // HEADS)
        pairs = zip(self.channels, self.projections, strict=True)
        return [Slice(0, channels, 0) if weight is None else own for channels, weight in pairs]


class _Scoring:
    """Layer norm divides by a length, so a token's best logit needs that length and little else."""

    def __init__(
        self,
        selection: QuerySelection,
        matrices: list[Tensor],
        biases: Tensor,
        dtype: torch.dtype,
        shorten: bool,
    ) -> None:
        norm, classify = selection.norm, Affine.of(selection.heads.classify).to(biases.dtype)
        self.eps, self.class_bias = norm.eps, classify.bias.addmv(classify.weight, norm.bias)
        columns = torch.cat(
            [*matrices, biases + selection.project.bias[:, None], selection.project.bias[:, None]],
            1,
        )
        centred = columns - columns.mean(0)
        directions = F.pad(
            (classify.weight * norm.weight) @ centred, (0, 0, 0, -len(classify.bias) % 16)
        )
        rows = torch.cat([centred * len(centred) ** -0.5, directions])
        *weights, offsets = rows.split([*(m.shape[1] for m in matrices), len(matrices) + 1], 1)
        *offsets_of, zeros = offsets.T.contiguous().unbind()
        self.of_zeros = score_tokens([zeros[None, None]], [len(centred)], self.class_bias, self.eps)
        self.layers, self.spreads = [], []
        for weight, offset in zip(weights, offsets_of, strict=True):
            layer, spread = Affine(weight, offset), len(centred)
            if shorten and weight.shape[1] + 16 < spread:
                # R gives the same lengths as the whole matrix, in fewer rows.
                short = torch.linalg.qr(
                    torch.cat([weight, offset[:, None]], 1)[:spread].cpu()
                ).R.to(weight.device)
                lengths = Affine(short[:, :-1], short[:, -1]).padded(16)
                layer = Affine.stacked(lengths, Affine(weight[spread:], offset[spread:]))
                spread = len(lengths.bias)
            self.layers.append(layer.to(dtype))
            self.spreads.append(spread)

    def __call__(self, maps: Sequence[Tensor]) -> Tensor:
        """Each token's score, from the NHWC maps."""
        with torch.no_grad():  # as a decorator, the compiler cannot trace it here
            pairs = zip(maps, self.layers, strict=True)
            levels = [linear(x.flatten(1, 2), *layer) for x, layer in pairs]
            return score_tokens(levels, self.spreads, self.class_bias, self.eps)


class Memory:
    """One batch's maps, ready to be read."""

    def __init__(self, maps: Sequence[Tensor], readers: Readers) -> None:
        self.readers, self.maps = readers, [native.to_nhwc(x) for x in maps]
        pairs = zip(self.maps, readers.projections, strict=True)
        self.levels = Levels([x if weight is None else linear(x, weight) for x, weight in pairs])

    def select(self, selection: QuerySelection, grid: Grid) -> tuple[Tensor, Tensor]:
        """The best tokens through selection's projection but for its bias, and their anchors."""
        scoring = self.readers.scoring
        chosen = selection.choose(scoring(self.maps), grid.inside, scoring.of_zeros)
        anchor_logits, centres = grid.boxes[:, chosen]
        return self.read(SELECTION, grid.raw[chosen], centres, points=1), anchor_logits

    def read(self, reader: int, raw: Tensor, cxcywh: Tensor, points: int, start: int = 0) -> Tensor:
        """(B, Q, width). The arguments are those of `Levels.sample`."""
        samples = self.levels.sample(self.readers.slices(reader), raw, cxcywh, HEADS, points, start)
        matrices = self.readers.heads[reader]
        multiply = partial(torch.bmm, samples.to(matrices.dtype), matrices.mT)
        if torch.is_grad_enabled() or not native.on_gpu(raw):
            return multiply().transpose(0, 1).reshape(*raw.shape[:2], -1)
        output = matrices.new_empty(*raw.shape[:2], self.readers.width)
        multiply(out=output.view(-1, *matrices.shape[:2]).transpose(0, 1))  # each head to its place
        return output
