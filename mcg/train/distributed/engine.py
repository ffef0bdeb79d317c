"""Engines: how gradients become an update that all ranks share."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mcg.model.heads import Predictions
from mcg.train.distributed.world import World
from mcg.train.optimizer import Optimizer
from mcg.train.recipe import Recipe


class Engine(Protocol):
    forward: Callable[..., Predictions]

    def accumulating(self, last: bool) -> AbstractContextManager[object]:
        """Wraps one micro-batch's forward and backward pass."""

    def backward(self, loss: Tensor) -> None:
        """Gradients add up over micro-batches, and are averaged over ranks."""

    def update(self, rate: Tensor) -> Tensor:
        """Clip and step. Returns the gradient's norm; if that is not finite, nothing changed."""

    def optimizer_state(self) -> dict[str, Tensor]:
        """All ranks call it. The leader's is whole, and is the same under every engine."""

    def load_optimizer_state(self, state: dict[str, Tensor]) -> None:
        """Comes after loading the model's own state."""


class DdpEngine:
    """DistributedDataParallel, or the bare model in a world of one."""

    def __init__(self, model: nn.Module, recipe: Recipe, world: World, dtype: torch.dtype) -> None:
        self.optimizer, self.clip = Optimizer(model, recipe, dtype), recipe.clip
        self.forward: Callable[..., Predictions] = model
        if world.size > 1:
            # The first's successor is not in torch 2.11. The second is about sides of length 1.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated|Grad strides do")
            # Running statistics do not affect training; validation takes the leader's.
            self.forward = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True
            )
            if world.device.type == "cpu" and world.size > 2:
                self.forward.register_comm_hook(world.size, _average_in_rank_order)

    def accumulating(self, last: bool) -> AbstractContextManager[object]:
        if isinstance(self.forward, DistributedDataParallel) and not last:
            return self.forward.no_sync()
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    @torch.no_grad()
    def update(self, rate: Tensor) -> Tensor:
        parameters = self.optimizer.parameters
        # One flat tensor makes clipping and the guard a few kernels, not a few for each parameter.
        flat = torch.cat([_in_memory_order(parameter.grad) for parameter in parameters.values()])
        norm = flat.square().sum().sqrt()
        parts = clipped(flat, norm, self.clip).split([p.numel() for p in parameters.values()])
        gradients = {}
        for (name, parameter), part in zip(parameters.items(), parts, strict=True):
            gradients[name] = part.as_strided(parameter.shape, parameter.stride())
            parameter.grad = None
        self.optimizer.step(gradients, rate, norm.isfinite())
        return norm

    def optimizer_state(self) -> dict[str, Tensor]:
        return self.optimizer.state

    def load_optimizer_state(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.optimizer.state.items():
            tensor.copy_(state[name])


def clipped(gradient: Tensor, norm: Tensor, limit: float) -> Tensor:
    """In place. A norm that is not finite gives a factor of 0 or NaN, and so all zeros."""
    return gradient.mul_((limit / (norm + 1e-6)).clamp(max=1)).nan_to_num_(0)


def _average_in_rank_order(ranks: int, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """All-reduce adds in an order that depends on the place in the bucket, and DDP regroups its
    buckets after its first step. A resumed run would round differently from an unbroken one.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(ranks)]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()

    def average(done: torch.futures.Future[object]) -> Tensor:
        done.wait()  # raises if a rank is gone
        return bucket.buffer().copy_(sum(parts[1:], parts[0]) / ranks)

    return gathered.then(average)


def _in_memory_order(gradient: Tensor | None) -> Tensor:
    assert gradient is not None, "every parameter gets a gradient, objects or none"
    return (gradient.permute(0, 2, 3, 1) if gradient.dim() == 4 else gradient).flatten()
