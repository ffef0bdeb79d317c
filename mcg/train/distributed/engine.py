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

    def __init__(
        self,
        network: nn.Module,
        parameters: dict[str, Tensor],
        recipe: Recipe,
        world: World,
        dtype: torch.dtype,
    ) -> None:
        """`parameters` are those of `network` that train, by their names in the plain model."""
        self.network, self.parameters, self.world = network, parameters, world
        self.optimizer = Optimizer(parameters, recipe, dtype)
        self.restart()

    def restart(self) -> None:
        """Forgets a step that was cut short."""
        self.network.zero_grad()
        self.forward: Callable[..., Predictions] = self.network
        if self.world.size > 1:
            # The first's successor is not in torch 2.11. The second is about sides of length 1.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated|Grad strides do")
            # Running statistics do not affect training; validation takes the leader's.
            self.forward = DistributedDataParallel(
                self.network, broadcast_buffers=False, gradient_as_bucket_view=True
            )
            if self.world.device.type == "cpu" and self.world.size > 2:
                self.forward.register_comm_hook(self.world.size, _average_in_rank_order)

    def accumulating(self, last: bool) -> AbstractContextManager[object]:
        if isinstance(self.forward, DistributedDataParallel) and not last:
            return self.forward.no_sync()
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def update(self, rate: Tensor) -> Tensor:
        gradients = {}
        for name, parameter in self.parameters.items():
            assert parameter.grad is not None, f"{name} takes no part in the loss"
            gradients[name], parameter.grad = parameter.grad, None
        return self.optimizer.step(gradients, rate)

    def optimizer_state(self) -> dict[str, Tensor]:
        return self.optimizer.state

    def load_optimizer_state(self, state: dict[str, Tensor]) -> None:
        self.optimizer.load_state(state)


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
