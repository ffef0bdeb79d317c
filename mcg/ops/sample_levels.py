"""Deformable attention from a linear layer's raw output, over levels of any widths, as one op."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.deform_attention import deformable_attention_reference
from mcg.ops.native import kernels
from mcg.ops.registry import operator

MOST_LEVELS, MOST_POINTS = 8, 4  # as in the kernel


class Slice(NamedTuple):
    """The channels of a map that the heads read."""

    start: int
    channels: int  # for one head
    step: int  # from one head's to the next's; 0 if all read the same


class Levels:
    """NHWC maps that several layers sample. Their gradients add up in one float32 buffer a map.

    For that, each call passes on an empty stand-in for every map, whose gradient is that buffer.
    """

    def __init__(self, maps: Sequence[Tensor]) -> None:
        self.native, self.dtype = native.has_kernel(maps[0]), maps[0].dtype
        self.maps = list(maps)
        self.stand_ins: list[Tensor] = []
        if self.native:
            stored = [native.storable(x).contiguous() for x in maps]
            self.maps = [x.detach() for x in stored]
            self.stand_ins = [_stand_in(x) for x in stored] if torch.is_grad_enabled() else []

    def sample(
        self,
        slices: Sequence[Slice],
        raw: Tensor,
        cxcywh: Tensor,
        heads: int,
        points: int,
        start: int = 0,
    ) -> Tensor:
        """(heads, B · Q, channels): each level's weighted samples, then `MOST_LEVELS` numbers,
        which say how much of the weight fell on each level's map.

        Args:
            slices: What to read of each map.
            raw: (B, Q, ...), from `start` on: (heads, levels, points, 2) offsets, which reach the
                box's edge at `points`, and then (heads, levels, points) logits.
            cxcywh: (B, Q, 4). The boxes take no gradient.
        """
        if not self.native:
            return _reference(self.maps, slices, raw[..., start:], cxcywh.detach(), heads, points)
        layout = [number for one in slices for number in one]
        queries = raw.to(self.maps[0].dtype).contiguous(), cxcywh.detach().contiguous()
        output, *self.stand_ins = _sample(
            *queries, self.maps, self.stand_ins, layout, heads, points, start
        )
        return output.to(self.dtype)


def _reference(
    maps: Sequence[Tensor],
    slices: Sequence[Slice],
    raw: Tensor,
    cxcywh: Tensor,
    heads: int,
    points: int,
) -> Tensor:
    count, shape = heads * len(maps) * points, (heads, len(maps), points)
    offsets, logits = raw[..., : 3 * count].to(cxcywh.dtype).split([2 * count, count], 2)
    centre, size = cxcywh[:, :, None, None, None].chunk(2, -1)
    xy = centre + offsets.unflatten(2, (*shape, 2)) * (size / (2 * points))
    weights = logits.unflatten(2, (heads, -1)).softmax(3).unflatten(3, shape[1:])
    samples, on_map = [], []
    for level, (x, (start, channels, step)) in enumerate(zip(maps, slices, strict=True)):
        firsts = [start + head * step for head in range(heads if step else 1)]
        value = torch.stack([x[..., first : first + channels] for first in firsts], 3)
        value = F.pad(value.flatten(1, 2), (0, 1), value=1)
        at = xy[:, :, :, level, None], weights[:, :, :, level, None]
        sampled = deformable_attention_reference(value, [(x.shape[1], x.shape[2])], *at)
        samples.append(sampled[..., :-1])
        on_map.append(sampled[..., -1:])
    rows = F.pad(torch.cat(samples + on_map, 3), (0, MOST_LEVELS - len(maps)))
    return rows.flatten(0, 1).transpose(0, 1)


def _empty_stand_in(x: Tensor) -> Tensor:
    return x.new_empty_strided(x.shape, [0] * x.dim(), dtype=native.real_dtype(x))


@operator("stand_in", differentiable=True)
def _stand_in(x: Tensor) -> Tensor:
    return _empty_stand_in(x)


def _save_type(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.dtype = inputs[0].dtype


torch.library.register_fake(_stand_in, _empty_stand_in)
torch.library.register_autograd(
    _stand_in, lambda ctx, grad: grad.to(ctx.dtype), setup_context=_save_type
)


@operator("sample_levels", differentiable=True)
def _sample(
    raw: Tensor,
    cxcywh: Tensor,
    maps: list[Tensor],
    stand_ins: list[Tensor],
    layout: list[int],
    heads: int,
    points: int,
    start: int,
) -> list[Tensor]:
    outputs = _empty_outputs(raw, cxcywh, maps, stand_ins, layout, heads)
    kernels.sample_levels(raw, start, cxcywh, maps, layout, points, outputs[0])
    return outputs


@torch.library.register_fake(_sample)
def _empty_outputs(
    raw: Tensor,
    cxcywh: Any,
    maps: Any,
    stand_ins: list[Tensor],
    layout: list[int],
    heads: int,
    *_: Any,
) -> list[Tensor]:
    output = raw.new_empty(heads, raw.shape[0] * raw.shape[1], sum(layout[1::3]) + MOST_LEVELS)
    return [output, *map(_empty_stand_in, stand_ins)]


@operator("sample_levels_backward", mutates=["totals"])
def _sample_backward(
    grad: Tensor,
    totals: list[Tensor],
    raw: Tensor,
    cxcywh: Tensor,
    maps: list[Tensor],
    layout: list[int],
    points: int,
) -> Tensor:
    native.check_atomics_allowed(raw, "sample_levels")
    grad_raw = raw.new_empty(raw.shape)
    kernels.sample_levels_backward(
        raw, cxcywh, maps, layout, points, grad.contiguous(), totals, grad_raw
    )
    return grad_raw


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    raw, cxcywh, maps, _, ctx.layout, _, ctx.points, _ = inputs
    ctx.save_for_backward(raw, cxcywh, *maps)


def _backward(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("mcg::sample_levels_backward has no gradient")
    raw, cxcywh, *maps = ctx.saved_tensors
    totals = [total.contiguous() for total in grads[1:]]  # zeros for the last call
    grad_raw = _sample_backward(grads[0], totals, raw, cxcywh, maps, ctx.layout, ctx.points)
    return grad_raw, None, [None] * len(maps), totals, None, None, None, None


torch.library.register_fake(
    _sample_backward, lambda grad, totals, raw, *_: raw.new_empty(raw.shape)
)
torch.library.register_autograd(_sample, _backward, setup_context=_save)
