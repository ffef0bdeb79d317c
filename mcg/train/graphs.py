"""Replays the whole step from CUDA graphs, so that its speed does not depend on the host."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.data.batches import Batch
from mcg.runtime.cuda_graph import Graph, capture
from mcg.train.distributed.world import World

Step = Callable[[Batch, Tensor], Tensor]

# cuDNN tunes itself in the first step, and DDP times its first ten, which a graph cannot capture.
EAGER_STEPS = 11


class GraphedStep:
    """One graph for each padded object count. They never run at once, so they share memory.

    NCCL requires that all ranks capture a collective, or none, and that they replay graphs which
    they captured together. So the ranks agree on each step's padding, and on falling back.
    `on_failure` is then called on all of them, to undo what a half-captured step left behind.
    """

    def __init__(self, step: Step, world: World, on_failure: Callable[[], None]) -> None:
        self.step, self.world, self.on_failure = step, world, on_failure
        self.eager_left: float = EAGER_STEPS
        self.pool = torch.cuda.graph_pool_handle()
        self.graphs: dict[int, Graph[Tensor]] = {}

    def __call__(self, batch: Batch, schedule: Tensor) -> Tensor:
        padded = int(self.world.largest(batch.labels.shape[1])[0])
        batch = pad_targets(batch, padded)
        if self.eager_left == 0 and padded not in self.graphs:
            self._capture(padded, [tensor.clone() for tensor in (*batch, schedule)])
        if self.eager_left:
            self.eager_left -= 1
            return self.step(batch, schedule)
        metrics = self.graphs[padded](*batch, schedule).clone()
        self.world.watch_gpu()  # NCCL's own timeout does not cover a replay
        return metrics

    def _capture(self, padded: int, inputs: list[Tensor]) -> None:
        def step(*tensors: Tensor) -> Tensor:
            return self.step(Batch(*tensors[:-1]), tensors[-1])

        if graph := capture(step, inputs, "Training", self.pool, self.world.gather):
            self.graphs[padded] = graph
        else:
            self.eager_left = float("inf")
            self.on_failure()


def pad_targets(batch: Batch, objects: int) -> Batch:
    if not (more := objects - batch.labels.shape[1]):
        return batch
    labels, cxcywh = F.pad(batch.labels, (0, more)), F.pad(batch.cxcywh, (0, 0, 0, more))
    return batch._replace(labels=labels, cxcywh=cxcywh)
