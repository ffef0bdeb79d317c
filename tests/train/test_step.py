from contextlib import nullcontext
from copy import deepcopy
from functools import partialmethod

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mcg import ops
from mcg.data.batches import Batch
from mcg.loss.criterion import Criterion
from mcg.model.folding import fold_for_training
from mcg.train.distributed.world import World, join_world
from mcg.train.graphs import EAGER_STEPS, GraphedStep
from mcg.train.half_weights import HalfWeights, split_into_halves
from mcg.train.objective import Objective, repays_compiling
from mcg.train.recipe import load_recipe
from mcg.train.trainer import Trainer
from tests.loss.helpers import random_targets
from tests.model.helpers import trained_like
from tests.train.ranks import on_ranks

SCHEDULE = torch.tensor([1e-3, 0.25])


def make_trainer(world=None, compile=False, **changes):
    recipe = load_recipe(model="mcg-nano", size=64, batch=2, denoising=16, **changes)
    model = trained_like("mcg-nano", **recipe.architecture)
    return Trainer(model, recipe, world or World(torch.device("cpu")), compile=compile)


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
    trainer.step(random_batch([1, 1]), SCHEDULE)  # fills the caches of constants
    for batch in map(random_batch, ([0, 0], [3, 100], [17, 1])):
        with Recorder() as recorder:
            trainer.step(batch, SCHEDULE)
        recordings.append(recorder.calls)
    assert recordings[0] == recordings[1] == recordings[2]
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    by_position = torch.ops.aten.index.Tensor  # tagged for its masks, of which the shapes show none
    assert not {op for op, _ in recordings[0] if waiting & set(op.tags)} - {by_position}


def float64_step(counts, plain):
    """The loss, the gradients and the running statistics. The plain model runs in one process."""
    model = trained_like("mcg-nano").double()
    with join_world("cpu") as world, ops.reference_ops() if plain else nullcontext():
        recipe = load_recipe(
            model="mcg-nano",
            size=64,
            batch=len(counts),
            denoising=16,
            precision="float32",
            optimizer="adamw",
            clip=1e9,
        )
        trainer = Trainer(model, recipe, world)
        whole = random_batch(counts)
        batch = Batch(
            *((t.double() if t.is_floating_point() else t)[world.share(len(counts))] for t in whole)
        )
        terms = world.reduce(trainer.step(batch, SCHEDULE)[:-1]) / world.size
        statistics = torch.cat([one.flatten() for one in trainer.model.buffers()])
        return terms, 10 * first_moments(trainer), statistics


@pytest.mark.parametrize("counts", [[0, 0], [5, 100, 17]])
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_fast_step_gives_the_plain_models_loss_gradients_and_statistics(counts, ranks):
    expected = float64_step(counts, plain=True)
    for got in (
        on_ranks(2, float64_step, counts, False) if ranks == 2 else [float64_step(counts, False)]
    ):
        for ours, theirs in zip(got, expected, strict=True):
            assert theirs.norm() > 0.01 and (ours - theirs).norm() < 1e-9 * theirs.norm()


def test_the_model_and_the_loss_compile_without_a_break(monkeypatch, capsys):
    """The code generator is left out here, since it takes minutes on a CPU."""
    monkeypatch.setattr(Objective, "compile", partialmethod(Objective.compile, backend="aot_eager"))
    torch.compiler.reset()
    small = {"precision": "float32", "depths": (1, 1, 1, 1), "decoder_layers": 1}
    compiled, eager = (make_trainer(compile=choice, **small) for choice in (True, False))
    for padded in (32, 64, 2048):
        batch = random_batch([4, 9], padded)
        with torch.compiler.set_stance("default" if padded == 32 else "fail_on_recompile"):
            figures = compiled.step(batch, SCHEDULE), eager.step(batch, SCHEDULE)
        torch.testing.assert_close(*figures, rtol=1e-3, atol=1e-4)
    assert "without torch.compile" not in capsys.readouterr().err
    torch.testing.assert_close(
        *(list(one.model.buffers()) for one in (compiled, eager)), rtol=1e-3, atol=1e-4
    )


def failing(function, **_):
    def call(*inputs):
        assert len(inputs) == 1, "only the toolchain's check compiles"
        return function(*inputs)

    return call


def doubling(function, **_):
    is_loss = isinstance(getattr(function, "__self__", None), Criterion)
    return (lambda *inputs: 2 * function(*inputs)) if is_loss else function


@pytest.mark.parametrize("compiler", [failing, doubling])
def test_a_failed_or_wrong_compilation_leaves_the_eager_step(monkeypatch, capsys, compiler):
    monkeypatch.setattr(torch, "compile", compiler)
    failed, eager, batch = make_trainer(compile=True), make_trainer(), random_batch([4, 9])
    assert torch.equal(failed.step(batch, SCHEDULE), eager.step(batch, SCHEDULE))
    torch.testing.assert_close(failed.state_dict(), eager.state_dict(), rtol=0, atol=0)
    assert "without torch.compile" in capsys.readouterr().err


def test_only_long_runs_on_a_gpu_compile_by_default():
    gpu, cpu = World(torch.device("cuda", 0)), World(torch.device("cpu"))
    long, short = load_recipe(size=640, epochs=300), load_recipe(minutes=5)
    assert repays_compiling(long, 6471, 0, gpu)
    assert not repays_compiling(long, 6471, 0.99, gpu) and not repays_compiling(long, 6471, 0, cpu)
    assert not repays_compiling(long, 200, 0, gpu) and not repays_compiling(short, 6471, 0, gpu)


@pytest.mark.parametrize("in_parts", [False, True])
def test_rounding_weights_at_once_is_what_autocast_does(in_parts):
    gradients = []
    for halves in (False, True):
        model = trained_like("mcg-nano").train()
        form = fold_for_training(model)[0]
        if halves and in_parts:
            split_into_halves(form, torch.bfloat16)
        with torch.autocast("cpu", cache_enabled=False):
            run = HalfWeights(form, torch.bfloat16) if halves and not in_parts else form
            sum(part.square().sum() for part in run(torch.rand(2, 3, 64, 64))).backward()
        gradients.append(
            torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
        )
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[0].norm()


def test_frozen_parts_and_buffers_of_any_shape_stay_as_they_are():
    model = trained_like("mcg-nano")
    for part in (model.backbone, model.neck.to_n2.project, model.decoder.memory):
        part.requires_grad_(False)
    model.neck.register_buffer("grid", torch.rand(2, 3, 4))
    model.neck.register_buffer("number", torch.tensor(0.5))
    before = deepcopy(model.state_dict())
    trainer = Trainer(
        model, load_recipe(size=64, batch=2, denoising=16), World(torch.device("cpu"))
    )
    assert trainer.step(random_batch([4, 9]), SCHEDULE).isfinite().all()
    changed = {
        name for name, tensor in model.state_dict().items() if not tensor.equal(before[name])
    }
    still = "backbone", "neck.to_n2.project", "decoder.memory", "neck.grid", "neck.number"
    assert "neck.lateral5.conv.weight" in changed and not [
        name for name in changed if name.startswith(still)
    ]


def test_the_average_follows_the_weights():
    trainer = make_trainer()
    before = deepcopy(trainer.model.state_dict())
    trainer.step(random_batch([4, 9]), SCHEDULE)
    for name, tensor in trainer.model.state_dict().items():
        if tensor.is_floating_point():
            expected = 0.75 * before[name] + 0.25 * tensor
            torch.testing.assert_close(trainer.ema.state_dict()[name], expected)


def test_a_step_that_is_not_finite_changes_nothing():
    trainer, batch = make_trainer(), random_batch([4, 9])
    trainer.step(batch, SCHEDULE)
    before = {k: t.clone() for k, t in trainer.state_dict().items() if t.is_floating_point()}
    batch.colour[0] = torch.nan
    assert trainer.step(batch, SCHEDULE)[-1].isnan()
    after = trainer.state_dict()
    assert all(torch.equal(after[name], tensor) for name, tensor in before.items())


@pytest.mark.gpu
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
