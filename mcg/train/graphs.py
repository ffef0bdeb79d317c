"""Replays the whole step from CUDA graphs, so that its speed does not depend on the host."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mcg.data.batches import Batch
from mcg.runtime.console import notice
from mcg.runtime.device import recording

Step = Callable[[Batch, Tensor], Tensor]

# cuDNN tunes itself in the first step, and DDP times its first ten, which a graph cannot record.
EAGER_STEPS = 11


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    figures: Tensor


class GraphedStep:
    """One graph for each padded object count. They never run at once, so they share memory."""

    def __init__(self, step: Step, on_failure: Callable[[], None]) -> None:
        self.step, self.on_failure = step, on_failure
        self.eager_left: float = EAGER_STEPS
        self.pool = torch.cuda.graph_pool_handle()
        self.recordings: dict[int, _Recording] = {}

    def __call__(self, batch: Batch, schedule: Tensor) -> Tensor:
        padded = batch.labels.shape[1]
        if self.eager_left == 0 and padded not in self.recordings:
            self._record(padded, [tensor.clone() for tensor in (*batch, schedule)])
        if self.eager_left:
            self.eager_left -= 1
            return self.step(batch, schedule)
        graph, inputs, figures = self.recordings[padded]
        for static, tensor in zip(inputs, (*batch, schedule), strict=True):
            static.copy_(tensor)
        graph.replay()
        return figures.clone()

    def _record(self, padded: int, inputs: list[Tensor]) -> None:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with recording(graph, stream, self.pool):
                figures = self.step(Batch(*inputs[:-1]), inputs[-1])
            self.recordings[padded] = _Recording(graph, inputs, figures)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # a swapped-in block may read values back, for one
            notice(f"Training goes on without CUDA graphs, more slowly: {error}")
            self.eager_left = float("inf")
            self.on_failure()
