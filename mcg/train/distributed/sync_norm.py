"""Batch norm whose statistics span all ranks, on any device."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

SYNC_BELOW = 8  # images in one rank's forward pass


def synchronize_norms(model: nn.Module, equal_batches: bool) -> None:
    """In place. Parameters, buffers and their names stay as they are."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            norm: Any = module
            norm.__class__ = SyncNorm
            # The fused ops weigh all ranks alike, and step aside for a norm that names its group.
            norm.process_group = None if equal_batches else dist.group.WORLD


class SyncNorm(nn.SyncBatchNorm):
    """Adds the CPU, which torch's own refuses."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and self.training):
            return super().forward(input)
        assert self.running_mean is not None and self.running_var is not None
        assert self.num_batches_tracked is not None and self.momentum is not None
        count, mean, variance = _moments(input.detach(), self.running_mean.dtype)
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        self.num_batches_tracked += 1
        return _Normalize.apply(input, self.weight, self.bias, count, mean, variance, self.eps)


def _moments(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's count, mean and biased variance over all ranks."""
    # The running statistics are passed only to choose the result's dtype.
    unused = torch.zeros(2, x.shape[1], dtype=dtype)
    mean, variance = torch.batch_norm_update_stats(x, unused[0], unused[1], 0)
    mine = torch.stack([torch.full_like(mean, x.numel() // x.shape[1]), mean, variance])
    ranks = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    dist.all_gather(ranks, mine)
    counts, means, variances = torch.stack(ranks, 1)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    return count, mean, (counts * (variances + (means - mean).square())).sum(0) / count


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, weight, bias, count, mean, variance, ctx.eps = inputs
        ctx.save_for_backward(x, weight, count, mean, variance)
        return F.batch_norm(x, mean, variance, weight, bias, eps=ctx.eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, count, mean, variance = ctx.saved_tensors
        # First as if the statistics were constants, then the path through them.
        grad_x, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward(
            grad, x, weight, mean, variance, None, None, False, ctx.eps, [True] * 3
        )
        totals = torch.stack([grad_weight, grad_bias])
        dist.all_reduce(totals)
        slope, shift = totals * weight * (variance + ctx.eps).rsqrt() / count
        grad_x -= F.batch_norm(x, mean, variance, slope, shift, eps=ctx.eps)
        return grad_x, grad_weight, grad_bias, None, None, None, None
