"""The processes that train together. One alone is a world too."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from mcg.errors import UserError
from mcg.infer.device import choose_device
from mcg.ops.native import has_kernel

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    host_group: dist.ProcessGroup | None = None  # gloo, so that agreeing never waits for a GPU

    @property
    def leader(self) -> bool:
        return self.rank == 0

    @property
    def can_record_graphs(self) -> bool:
        """Neither gloo nor the reference matcher stays on the GPU."""
        native = self.device.type == "cuda" and has_kernel(torch.empty(0, device=self.device))
        return native and (self.size == 1 or dist.get_backend() == "nccl")

    def reduce(self, tensor: Tensor, op: Any = dist.ReduceOp.SUM) -> Tensor:
        """In place, on the tensor's own device."""
        if self.size > 1:
            dist.all_reduce(tensor, op, self.host_group if tensor.is_cpu else None)
        return tensor

    def largest(self, *values: float) -> list[float]:
        return self.reduce(torch.tensor(values, dtype=torch.float64), dist.ReduceOp.MAX).tolist()

    def copy_from_leader(self, tensor: Tensor) -> None:
        if self.size > 1:
            dist.broadcast(tensor, 0)

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. A mistake on one rank is raised on all, so that none hangs."""
        if self.size == 1:
            return [work()]
        try:
            outcome: T | Exception = work()
        except (UserError, OSError) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, outcome, self.host_group)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def on_leader(self, work: Callable[[], T]) -> T:
        results: list[Any] = self.each(work if self.leader else lambda: None)
        return results[0]


@contextmanager
def join_world(device: str | None = None) -> Iterator[World]:
    """Join the processes that torchrun started, if it did."""
    chosen = choose_device(device, int(os.environ.get("LOCAL_RANK", 0)))
    # Graphs cannot be recorded on the default stream, and DDP must be built where they are.
    with torch.cuda.stream(_own_stream(chosen)), _join(chosen, device) as world:
        yield world


def _own_stream(device: torch.device) -> torch.cuda.Stream | None:
    if device.type != "cuda":
        return None
    torch.cuda.set_device(device)
    return torch.cuda.Stream()


@contextmanager
def _join(chosen: torch.device, device: str | None) -> Iterator[World]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(chosen)
        return
    # NCCL refuses ranks that share a GPU.
    own_gpu = chosen.type == "cuda" and (device is None or ":" not in device)
    joined_here = not dist.is_initialized()
    if joined_here:
        dist.init_process_group("nccl" if own_gpu else "gloo")
    try:
        yield World(chosen, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
    finally:
        if joined_here:
            dist.destroy_process_group()
