"""The processes that train together. One alone is a world too."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from mcg.ops.native import has_kernel
from mcg.runtime.cuda_graph import release_graphs
from mcg.runtime.device import choose_device
from mcg.train.distributed.network import shared_interface
from mcg.train.distributed.voice import MISTAKES
from mcg.train.distributed.watchdog import Watchdog

T = TypeVar("T")

LONGEST_CHORE = timedelta(hours=12)  # the leader may be packing a data set


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    # Both are gloo, so that agreeing never waits for a GPU. They differ in their time limits.
    host_group: dist.ProcessGroup | None = None
    chore_group: dist.ProcessGroup | None = None
    watchdog: Watchdog | None = None

    @property
    def leader(self) -> bool:
        return self.rank == 0

    @property
    def can_record_graphs(self) -> bool:
        """Neither gloo nor the reference matcher stays on the GPU."""
        native = self.device.type == "cuda" and has_kernel(torch.empty(0, device=self.device))
        return native and (self.size == 1 or dist.get_backend() == "nccl")

    def share(self, count: int) -> range:
        """This rank's part of `range(count)`. Parts differ in length by one at most."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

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

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.chore_group)
        return values

    def gather_on_leader(self, value: T) -> list[T]:
        """The other ranks get only their own."""
        values = [value] * (self.size if self.leader else 1)
        if self.size > 1:
            dist.gather_object(value, values if self.leader else None, 0, self.chore_group)
        return values

    def watch_gpu(self) -> None:
        """End the job if the work that is now queued on the GPU hangs."""
        if self.watchdog:
            self.watchdog.expect(torch.cuda.current_stream().record_event())

    def raise_any(self, mistake: Exception | None) -> None:
        """Raise on all ranks what went wrong on one, so that none is left waiting."""
        for found in filter(None, self.gather(mistake)):
            raise found

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that fails on all ranks or on none. Ranks must not talk inside it."""
        try:
            with self.watchdog.excused() if self.watchdog else nullcontext():
                yield
        except MISTAKES as mistake:
            self.raise_any(mistake)
        self.raise_any(None)

    def on_leader(self, work: Callable[[], T]) -> T:
        with self.together():
            result: Any = work() if self.leader else None
        results = [result]
        if self.size > 1:
            dist.broadcast_object_list(results, 0, self.chore_group)
        return results[0]


@contextmanager
def join_world(device: str | None = None) -> Iterator[World]:
    """Join the processes that torchrun started, if it did."""
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
    watchdog = None if alone else _watchdog()
    with watchdog.watching() if watchdog else nullcontext():
        chosen = choose_device(device, int(os.environ.get("LOCAL_RANK", 0)))
        # Graphs cannot be captured on the default stream, and DDP must be built where they are.
        with torch.cuda.stream(_own_stream(chosen)):
            if watchdog is None:
                yield World(chosen)
            else:
                # NCCL refuses ranks that share a GPU.
                own_gpu = chosen.type == "cuda" and ":" not in (device or "")
                host, chores = _connect("nccl" if own_gpu else "gloo")
                yield World(chosen, dist.get_rank(), dist.get_world_size(), host, chores, watchdog)


def _own_stream(device: torch.device) -> torch.cuda.Stream | None:
    if device.type != "cuda":
        return None
    torch.cuda.set_device(device)
    return torch.cuda.Stream()


@cache
def _rendezvous() -> tuple[dist.Store, int, int]:
    """The ranks' store, this rank and their number."""
    store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(minutes=30)))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # the store outlives a restart
    return dist.PrefixStore(f"mcg {attempt}", store), rank, size


@cache
def _watchdog() -> Watchdog:
    store, rank, size = _rendezvous()
    watchdog = Watchdog(store.clone(), rank, size)  # a connection serves one call at a time
    atexit.register(watchdog.close)
    return watchdog


@cache
def _connect(backend: str) -> list[Any]:
    """Once for a process: connecting again would read stale addresses from the store."""
    store, rank, size = _rendezvous()
    if interface := shared_interface(store, rank, size):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    # Buffers registered with NCCL must lie alike on all ranks, which torch does not promise.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    start_process_group(
        backend, store=dist.PrefixStore("groups", store), rank=rank, world_size=size
    )
    return [dist.new_group(backend="gloo", timeout=limit) for limit in (None, LONGEST_CHORE)]


def start_process_group(backend: str, **settings: Any) -> None:
    if not dist.is_initialized():
        dist.init_process_group(backend, **settings)
        atexit.register(_destroy_process_group)


def _destroy_process_group() -> None:
    if _watchdog.cache_info().currsize:
        _watchdog().close()  # first, since after a failure it limits the time for the rest
    release_graphs()  # NCCL cannot close while a graph holds it, and a traceback may hold a graph
    if dist.is_initialized():
        dist.destroy_process_group()
