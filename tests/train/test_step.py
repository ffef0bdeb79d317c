from copy import deepcopy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mcg import ops
from mcg.data.batches import Batch
from mcg.train.distributed.world import World, join_world
from mcg.train.graphs import EAGER_STEPS, GraphedStep
from mcg.train.recipe import load_recipe
from mcg.train.trainer import Trainer
from tests.loss.helpers import random_targets
from tests.model.helpers import trained_like

SCHEDULE = torch.tensor([1e-3, 0.25])


def make_trainer(world=None, **changes):
    recipe = load_recipe(model="mcg-nano", size=64, batch=2, denoising=16, **changes)
    return Trainer(trained_like("mcg-nano"), recipe, world or World(torch.device("cpu")))


def random_batch(counts, padded=128):
    pixels = torch.randint(256, (len(counts), 64, 64, 3), dtype=torch.uint8)
    colour = torch.eye(3).repeat(len(counts), 1, 1)
    return Batch(pixels, colour, *random_targets(counts, budget=16, padded=padded))


def first_moments(trainer):
    state = trainer.state_dict()
    return torch.cat(
        [tensor.flatten() for name, tensor in state.items() if name.endswith("/momentum")]
    )


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.calls.append((op, getattr(result, "shape", None)))
        return result


def test_the_step_is_the_same_whatever_the_labels_and_reads_nothing_back():
    """What a CUDA graph needs."""
    trainer, recordings = make_trainer(), []
    for batch in map(random_batch, ([0, 0], [3, 100], [17, 1])):
        with Recorder() as recorder:
            trainer.step(batch, SCHEDULE)
        recordings.append(recorder.calls)
    assert recordings[0] == recordings[1] == recordings[2]
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    by_position = torch.ops.aten.index.Tensor  # tagged for its masks, of which the shapes show none
    assert not {op for op, _ in recordings[0] if waiting & set(op.tags)} - {by_position}


@pytest.mark.parametrize("counts", [[0, 0], [5, 100]])
def test_the_fast_step_gives_the_plain_steps_loss_and_gradients(counts):
    fast, plain = (make_trainer(precision="float32", optimizer="adamw") for _ in range(2))
    batch = random_batch(counts)
    with ops.reference_ops():
        expected = plain.step(batch, SCHEDULE)
    torch.testing.assert_close(fast.step(batch, SCHEDULE), expected, rtol=2e-3, atol=1e-5)
    ours, theirs = first_moments(fast), first_moments(plain)  # a tenth of the clipped gradients
    assert (ours - theirs).norm() < 0.01 * theirs.norm()
    assert theirs.norm() == pytest.approx(0.1 * fast.recipe.clip, rel=1e-2)


def test_the_average_follows_the_weights():
    trainer = make_trainer()
    before = deepcopy(trainer.model.state_dict())
    trainer.step(random_batch([4, 9]), SCHEDULE)
    for name, tensor in trainer.model.state_dict().items():
        if tensor.is_floating_point():
            expected = 0.75 * before[name] + 0.25 * tensor
            torch.testing.assert_close(trainer.average.state_dict()[name], expected)


def test_a_step_that_is_not_finite_changes_nothing():
    trainer, batch = make_trainer(), random_batch([4, 9])
    trainer.step(batch, SCHEDULE)
    before = {k: t.clone() for k, t in trainer.state_dict().items() if t.is_floating_point()}
    batch.colour[0] = torch.nan
    assert trainer.step(batch, SCHEDULE)[-1].isnan()
    after = trainer.state_dict()
    assert all(torch.equal(after[name], tensor) for name, tensor in before.items())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_replayed_steps_are_eager_steps():
    with join_world("cuda") as world:
        graphed, eager = (make_trainer(world, precision="float32") for _ in range(2))
        step = GraphedStep(graphed.step, world, on_failure=lambda: pytest.fail("recording failed"))
        for i in range(EAGER_STEPS + 6):
            batch = random_batch([i, 20], padded=32 << i % 2).to(world.device)
            eager.load_state_dict(graphed.state_dict())
            figures = step(batch, SCHEDULE.cuda()), eager.step(batch, SCHEDULE.cuda())
            torch.testing.assert_close(*figures, rtol=1e-2, atol=1e-3)
            ours, theirs = first_moments(graphed), first_moments(eager)
            assert (ours - theirs).norm() < 0.01 * theirs.norm()
        assert sorted(step.graphs) == [32, 64]
