"""However a batch is spread over ranks, passes and engines, it gives one process's update."""

import itertools
from contextlib import closing, nullcontext
from dataclasses import replace

import pytest
import torch
from torch import nn

import mcg.train.trainer
from mcg import ops
from mcg.data.batches import Batch
from mcg.data.dataset import open_dataset
from mcg.model.rtdetr import RTDETR
from mcg.train.distributed.sync_norm import synchronize_norms
from mcg.train.distributed.world import join_world, start_process_group
from mcg.train.feed import feed
from mcg.train.recipe import load_recipe
from mcg.train.trainer import Trainer
from tests.train.ranks import Job, on_ranks
from tests.train.runs import needs_deepspeed

STEPS_TAKEN = 3


def tiny_recipe(name="fast", **changes):
    tiny = {"model": "mcg-nano", "size": "64", "queries": 20, "denoising": 8, "batch": 4}
    return load_recipe(name, **tiny | {"precision": "float32"} | changes)


def updates(shards, cases, device="cpu", empty=(), dtype=torch.float32):
    """For each (recipe, Trainer options): the state at first, after one step and at the end.

    The images at the positions `empty` of each batch lose their objects.
    """
    torch.set_default_dtype(dtype)
    torch.backends.cudnn.allow_tf32 = False
    split, results = open_dataset(shards).split("train"), []
    with join_world(device) as world:
        for recipe, options in cases:
            torch.manual_seed(0)
            trainer = Trainer(RTDETR(recipe.model_config_for(4)), recipe, world, **options)
            states = [{key: t.cpu().clone() for key, t in trainer.state_dict().items()}]
            with closing(feed(split, recipe, world, 0, 0, lambda _: 0)) as batches:
                for batch in itertools.islice(batches, STEPS_TAKEN):
                    batch = Batch(*(t.to(dtype) if t.is_floating_point() else t for t in batch))
                    batch.counts[torch.tensor([i in empty for i in world.share(recipe.batch)])] = 0
                    figures = trainer.step(batch, torch.tensor([1e-5, 0.5], device=world.device))
                    assert figures[-1] > recipe.clip, "clipping must take part"
                    states.append({key: t.cpu().clone() for key, t in trainer.state_dict().items()})
            results.append([states[0], states[1], states[-1]])
    return results


def difference(got, expected, step, prefix, suffix):
    """The error of some tensors' change, relative to that change."""

    def change(states):
        keys = [key for key in expected[0] if key.startswith(prefix) and key.endswith(suffix)]
        return torch.cat([(states[step][key] - states[0][key]).flatten() for key in keys])

    return float((change(got) - change(expected)).norm() / change(expected).norm())


def assert_same_update(got, expected, tolerance):
    assert got[-1].keys() == expected[-1].keys()
    errors = {
        "gradient": difference(got, expected, 1, "optimizer/", "/momentum"),
        "statistics": difference(got, expected, -1, "model/", ("running_mean", "running_var")),
        "weights": difference(got, expected, -1, "model/", ("weight", "bias")),
        "average": difference(got, expected, -1, "average/", ("weight", "bias")),
    }
    assert all(error < tolerance for error in errors.values()), errors


DEVICES = [
    "cpu",
    pytest.param("cuda:0", marks=pytest.mark.gpu, id="one GPU over gloo"),
    pytest.param("cuda", marks=pytest.mark.gpu(count=2), id="two GPUs over NCCL"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("empty", [(), (2, 3, 4)], ids=["", "a rank with no objects"])
def test_two_ranks_give_the_update_of_one_process(tiny_data, device, empty):
    cases = [(tiny_recipe(), {}), (tiny_recipe("paper", batch=5), {})]
    # Float32's rounding flips a few ReLUs, which could hide a small mistake. Float64's does not.
    dtype, tolerance = (torch.float64, 1e-5) if device == "cpu" else (torch.float32, 0.05)
    (alone,) = on_ranks(1, updates, tiny_data / "shards", cases, device, empty, dtype)
    leader, other = on_ranks(2, updates, tiny_data / "shards", cases, device, empty, dtype)
    for got, twin, expected in zip(leader, other, alone, strict=True):
        assert_same_update(got, expected, tolerance)
        torch.testing.assert_close(twin[-1], got[-1], rtol=0, atol=0)


@needs_deepspeed
@pytest.mark.parametrize("device", ["cpu", DEVICES[2]])
def test_zero_gives_the_update_of_ddp(tiny_data, device):
    recipes, stages = [tiny_recipe(), tiny_recipe("paper")], [None, 1, 2]
    cases = [(recipe, {"micro_batch": 1, "zero": zero}) for recipe in recipes for zero in stages]
    leader, other = on_ranks(2, updates, tiny_data / "shards", cases, device)
    for ddp, *zeros in (leader[:3], leader[3:]):
        for zero in zeros:
            assert_same_update(zero, ddp, 0.005 if device == "cpu" else 0.05)

    def optimizer_size(states):
        return sum(t.numel() for key, t in states[-1].items() if key.startswith("optimizer/"))

    assert optimizer_size(other[1]) < 0.7 * optimizer_size(other[0])


def dtypes_under_zero(shards):
    mcg.train.trainer.has_fast_bfloat16 = lambda _: True
    seen = set()
    nn.modules.module.register_module_forward_hook(
        lambda module, _, output: seen.add(output.dtype) if isinstance(module, nn.Conv2d) else None
    )
    (states,) = updates(shards, [(tiny_recipe(precision="mixed"), {"zero": 1})])
    return seen, {t.dtype for t in states[-1].values() if t.is_floating_point()}


@needs_deepspeed
def test_zero_computes_in_bfloat16_and_keeps_float32(tiny_data):
    for computed, kept in on_ranks(2, dtypes_under_zero, tiny_data / "shards"):
        assert torch.bfloat16 in computed and kept == {torch.float32}


class NormWithRelu(nn.BatchNorm2d):
    """As timm's BatchNormAct2d."""

    def forward(self, x):
        return super().forward(x).relu()


def norm_and_gradients(sync):
    return [one_norm(sync, plain) for plain in (nullcontext, ops.reference_ops)]


def one_norm(sync, plain):
    torch.manual_seed(0)
    x, grad = torch.randn(2, 5, 3, 4, 2, dtype=torch.float64)
    norm = NormWithRelu(3).double()
    nn.init.normal_(norm.weight)
    with join_world("cpu") as world, plain():
        if sync:
            synchronize_norms(norm)
        x = (1000 + x)[world.share(5)].requires_grad_()
        output = norm(x)
        output.backward(grad[world.share(5)])
        spread = [torch.cat(world.gather(tensor)) for tensor in (output.detach(), x.grad)]
        summed = [world.reduce(parameter.grad) for parameter in norm.parameters()]
    return spread, summed, dict(norm.state_dict())


def test_sync_norm_is_batch_norm_of_the_whole_batch():
    (expected,) = on_ranks(1, norm_and_gradients, False)
    for got in on_ranks(3, norm_and_gradients, True):
        torch.testing.assert_close(got, expected, rtol=1e-9, atol=1e-9)


def synchronised(cases):
    with join_world("cpu") as world:
        recipes = [(tiny_recipe(batch=batch), options) for batch, options in cases]
        trainers = [Trainer(RTDETR(r.model_config_for(4)), r, world, **o) for r, o in recipes]
    norms = [
        [m for m in t.objective.network.modules() if hasattr(m, "running_mean")] for t in trainers
    ]
    return [{hasattr(norm, "across_ranks") for norm in found} for found in norms]


def test_norms_are_synchronised_below_eight_images():
    cases = [(15, {}), (16, {}), (16, {"micro_batch": 4}), (16, {"sync_norm": True})]
    assert on_ranks(2, synchronised, cases) == [[{True}, {False}, {True}, {True}]] * 2


def test_a_missing_extra_names_the_command(cli, run, monkeypatch):
    monkeypatch.setattr("mcg.train.options.find_spec", lambda _: None)
    status, _, message = cli("train", *run.arguments("--engine", "deepspeed"))
    assert status == 2 and "'mcg-rtdetr[deepspeed]'" in message and not run.out.exists()


def replayed_and_eager_losses(shards):
    """A world of one has no use for DDP, so it is put in by hand: one GPU can then test it."""
    split, recipe, losses = open_dataset(shards).split("train"), tiny_recipe(), []
    with join_world("cuda") as world:
        start_process_group("nccl")
        for choose in (Trainer.fastest_step, lambda trainer: trainer.step):
            torch.manual_seed(0)
            trainer = Trainer(RTDETR(recipe.model_config_for(4)), recipe, world)
            trainer.engine.world = replace(world, size=2)
            trainer.engine.restart()
            step, schedule = choose(trainer), torch.tensor([1e-5, 0.5], device=world.device)
            batches = itertools.islice(feed(split, recipe, world, 0, 0, lambda _: 0), 20)
            losses.append([step(batch, schedule)[:-1].sum().item() for batch in batches])
    return losses


@pytest.mark.gpu
def test_ddp_on_nccl_replays_from_graphs(tiny_data):
    outcome = Job(1, replayed_and_eager_losses, tiny_data / "shards").wait().succeeded()
    ((replayed, eager),) = outcome.results
    assert replayed == pytest.approx(eager, rel=0.05)
    assert "without CUDA graphs" not in outcome.output


@pytest.mark.parametrize("engine", ["ddp", pytest.param("deepspeed", marks=needs_deepspeed)])
@pytest.mark.parametrize("ranks", [pytest.param(n, marks=pytest.mark.gpu(count=n)) for n in (1, 2)])
def test_engines_train_and_resume_on_nccl(run, engine, ranks):
    """Long enough for ddp to replay its step from a graph, before and after the stop."""
    run.recipe = "fast"
    options = ["--device", "cuda", "--engine", engine, "--model", "mcg-nano", "--size", 128]
    options += ["--batch", 4, "--steps", 120]
    for stop in (("--stop-at", 60), ()):
        output = run.train(*options, *stop, ranks=ranks).succeeded().output
        assert "without CUDA graphs" not in output
    losses = [loss for _, loss in run.logged("loss")]
    assert len(losses) == 120 and sum(losses[-20:]) < sum(losses[:20])
