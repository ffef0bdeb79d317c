"""All ranks capture and replay the same graphs, as NCCL requires. CUDA's part is simulated."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from mcg.runtime import cuda_graph
from mcg.train.distributed.world import join_world
from mcg.train.graphs import EAGER_STEPS, GraphedStep, pad_targets
from tests.train.ranks import Job
from tests.train.test_step import SCHEDULE, make_trainer, random_batch

PADDINGS = [(32, 32), (32, 64), (64, 32), (32, 32), (128, 64), (32, 128), (64, 64)]  # by rank


def simulated_steps(fails_at=None):
    """What this rank's GPU is told to do. Rank 1 cannot capture at the padding `fails_at`."""
    events, numbers, capturing = [], itertools.count(), []

    class Graph:
        def __init__(self):
            self.number = next(numbers)

        def replay(self):
            events.append(("replay", self.number))

    @contextmanager
    def graph(*_, **__):
        capturing.append(True)
        try:
            yield
        finally:
            capturing.clear()

    def step(batch, _schedule):
        padded = batch.labels.shape[1]
        assert batch.cxcywh.shape[1] == padded
        events.append(("capture" if capturing else "eager", padded))
        if capturing and (world.rank, padded) == (1, fails_at):
            raise RuntimeError("not permitted when stream is capturing")
        return torch.zeros(1)

    with join_world("cpu") as world:
        stream = SimpleNamespace(record_event=lambda: events.append("watched"))
        world.watchdog.expect = lambda _: None
        torch.cuda.CUDAGraph, torch.cuda.graph = Graph, graph
        torch.cuda.current_stream = lambda: stream
        torch.cuda.graph_pool_handle = cuda_graph.clear_cublas_workspaces = lambda: None
        graphed = GraphedStep(step, world, on_failure=lambda: events.append("undone"))
        for paddings in [(32, 32)] * EAGER_STEPS + PADDINGS:
            graphed(random_batch([1, 2], padded=paddings[world.rank]), SCHEDULE)
    return events[EAGER_STEPS:]


def test_ranks_that_pad_differently_capture_and_replay_the_same_graphs():
    leader, other = Job(2, simulated_steps).wait().succeeded().results
    assert leader == other
    assert [event[1] for event in leader if event[0] == "capture"] == [32, 64, 128]
    assert [event[1] for event in leader if event[0] == "replay"] == [0, 1, 1, 0, 2, 2, 1]
    assert leader.count("watched") == len(PADDINGS)


def test_a_capture_that_fails_on_one_rank_makes_all_eager():
    outcome = Job(2, simulated_steps, 128).wait().succeeded()
    leader, other = outcome.results
    assert leader == other
    assert leader[-5:] == [("capture", 128), "undone", *(("eager", n) for n in (128, 128, 64))]
    assert "without CUDA graphs, more slowly: not permitted" in outcome.output


def test_more_padding_changes_no_loss():
    batch = random_batch([3, 30], padded=32)
    tight, padded = (
        make_trainer(precision="float32").step(one, SCHEDULE)
        for one in (batch, pad_targets(batch, 128))
    )
    torch.testing.assert_close(padded, tight, rtol=1e-4, atol=1e-6)


@pytest.mark.gpu
def test_a_function_that_reads_back_runs_eagerly_and_others_are_still_captured():
    with join_world("cuda"):
        ones = torch.ones(4, device="cuda")
        assert cuda_graph.capture(lambda x: x * x.sum().item(), [ones], "It") is None
        graph = cuda_graph.capture(lambda x: 2 * x, [ones.clone()], "It")
        assert graph(3 * ones[:2]).tolist() == [6, 6, 2, 2]
