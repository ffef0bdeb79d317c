"""Captures a function as a CUDA graph, or says why it has to run eagerly."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor

from mcg.runtime.console import notice
from mcg.runtime.torch_private import clear_cublas_workspaces

R = TypeVar("R")

_alive: WeakSet[torch.cuda.CUDAGraph] = WeakSet()


@dataclass(frozen=True)
class Graph(Generic[R]):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    outputs: R

    def __call__(self, *inputs: Tensor) -> R:
        """Replays. A shorter input fills the first rows. The next replay overwrites the result."""
        for static, tensor in zip(self.inputs, inputs, strict=True):
            static[: len(tensor)].copy_(tensor)
        self.graph.replay()
        return self.outputs


def capture(
    function: Callable[..., R],
    inputs: Sequence[Tensor],
    what: str,
    pool: Any = None,
    gather: Callable[[str | None], list[str | None]] = lambda failure: [failure],
) -> Graph[R] | None:
    """`function(*inputs)` as a graph that keeps `inputs`, or None and a notice about `what`.

    The current stream must not be the default one, and `function` must have run on it before,
    since a graph cannot capture the set-up of libraries. `gather` collects a value from every
    rank: all of them then get a graph, or none does.
    """
    graph, failure = None, None
    try:
        with _capturing(pool) as captured:
            outputs = function(*inputs)
        graph = Graph(captured, inputs, outputs)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # a swapped-in block may read values back, for one
        failure = str(error) or repr(error)
    if reason := next(filter(None, gather(failure)), None):
        notice(f"{what} runs without CUDA graphs, more slowly: {reason}")
        return None
    return graph


def release_graphs() -> None:
    """Frees every graph, whatever still refers to it. None can be replayed afterwards."""
    for graph in list(_alive):
        graph.reset()


@contextmanager
def _capturing(pool: Any) -> Iterator[torch.cuda.CUDAGraph]:
    """Other threads may go on with their own GPU work meanwhile."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    _alive.add(graph)
    # cuBLAS's workspace must come from this graph's own pool, or another graph's end would free it.
    clear_cublas_workspaces()
    try:
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            yield graph
    finally:
        clear_cublas_workspaces()
