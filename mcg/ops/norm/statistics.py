"""A norm's statistics, as the table that csrc/norm/table.h describes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mcg.ops import native
from mcg.ops.native import kernels
from mcg.ops.norm.spans import empty_sums
from mcg.ops.registry import operator

SCALE, SHIFT, MEAN, TABLE_ROWS = 0, 1, 2, 5
GRAD_WEIGHT, GRAD_BIAS, SLOPE, OFFSET, TERM_ROWS = range(5)


class Norm(NamedTuple):
    """What the kernels need of a batch norm."""

    weight: Tensor
    bias: Tensor
    mean: Tensor
    variance: Tensor
    batches: Tensor
    eps: float
    momentum: float
    of_batch: bool  # it uses the batch's statistics, and updates the running ones
    synced: bool  # the batch spans all ranks


def fusable(x: Tensor, *modules: Any) -> list[Norm]:
    """The modules' parameters, or an empty list if the kernels cannot stand in for them all."""
    if not (native.has_kernel(x) and x.dim() == 4 and x.numel() > 0):
        return []
    norms = []
    for module in modules:
        # A subclass may do more, as timm's BatchNormAct2d does.
        if not (
            type(module) in (nn.BatchNorm2d, nn.SyncBatchNorm)
            and module.affine
            and module.track_running_stats
            and module.momentum is not None
            and module.training == modules[0].training
            and module.weight.dtype == native.real_dtype(x)
            and getattr(module, "process_group", None) is None
        ):
            return []
        shared = getattr(module, "across_ranks", isinstance(module, nn.SyncBatchNorm))
        running = module.running_mean, module.running_var, module.num_batches_tracked
        settings = module.eps, module.momentum, module.training
        synced = module.training and shared and dist.is_initialized()
        norms.append(Norm(module.weight, module.bias, *running, *settings, synced))
    return norms


def learned(norms: Sequence[Norm]) -> list[Tensor]:
    return [tensor for norm in norms for tensor in (norm.weight, norm.bias)]


def table_of(norms: Sequence[Norm], maps: Sequence[Tensor], sums: Tensor | None = None) -> Tensor:
    """For one or two NHWC maps. `sums` may hold (spans, 2, C) of their values and squares."""
    pixels = maps[0].numel() // maps[0].shape[3] if norms[0].of_batch else 0
    if pixels == 1 and not norms[0].synced:
        raise ValueError("Batch norm needs more than one value per channel when training.")
    return _table(
        [x.detach() for x in maps] if pixels and sums is None else [],
        sums.detach() if pixels and sums is not None else None,
        pixels,
        [tensor.detach() for tensor in learned(norms)],
        [tensor for norm in norms for tensor in (norm.mean, norm.variance, norm.batches)],
        [number for norm in norms for number in (norm.eps, norm.momentum)],
        norms[0].synced,
    )


@operator("norm_table", mutates=["running"])
def _table(
    maps: list[Tensor],
    sums: Tensor | None,
    pixels: int,
    learned: list[Tensor],
    running: list[Tensor],
    settings: list[float],
    synced: bool,
) -> Tensor:
    table, pivot, ranks = _empty_table(maps, sums, pixels, learned), None, None
    if maps:
        pivot, sums = torch.empty_like(table[0]), empty_sums(maps[0], 2, len(maps))
        kernels.moments(maps[0], maps[1] if len(maps) > 1 else None, pivot, sums)
        sums = sums.flatten(0, 1)
    if synced:
        ranks = table.new_zeros(dist.get_world_size(), 3, table.shape[1])
        kernels.own_moments(sums, pivot, pixels, ranks[dist.get_rank()])
        dist.all_reduce(ranks)  # as a gather, which gloo lacks on a GPU
    kernels.tabulate(
        None if synced else sums, pivot, pixels, ranks, learned, running, settings, table
    )
    return table


@torch.library.register_fake(_table)
def _empty_table(
    maps: list[Tensor], sums: Tensor | None, pixels: int, learned: list[Tensor], *_: Any
) -> Tensor:
    return learned[0].new_empty(TABLE_ROWS, sum(weight.shape[0] for weight in learned[::2]))


def gradient_terms(sums: Tensor, table: Tensor, synced: bool) -> Tensor:
    """From (spans, 2, C) of the normalised map's gradient, alone and times (x - mean)."""
    everyone, terms = sums.sum(0) if synced else None, table.new_empty(TERM_ROWS, table.shape[1])
    if everyone is not None:
        dist.all_reduce(everyone)
    kernels.gradient_terms(sums, everyone, table, terms)
    return terms


def learned_gradients(terms: Tensor, norms: int) -> list[Tensor]:
    """In the order of `learned`."""
    return [part[row] for part in terms.chunk(norms, 1) for row in (GRAD_WEIGHT, GRAD_BIAS)]


def running_affine(norm: Any) -> Tensor:
    """(2, C): the scale and shift that a batch norm amounts to at inference."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return native.real(torch.stack([scale, norm.bias - norm.running_mean * scale]))
