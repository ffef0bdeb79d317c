"""The ops together, in the forms that each device runs, against the plain model on the CPU."""

from copy import deepcopy

import pytest
import torch

from mcg import ops
from mcg.model.folding import fold, memory
from mcg.model.folding.check import difference
from mcg.train.distributed.world import World
from mcg.train.recipe import load_recipe
from mcg.train.trainer import Trainer
from tests.model.helpers import trained_like
from tests.ops.harness import everywhere
from tests.train.test_step import SCHEDULE, first_moments, random_batch

TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 0.02, torch.bfloat16: 0.1}


@pytest.fixture
def model(monkeypatch):
    """Every token becomes a query, so that rounding cannot change which do."""
    monkeypatch.setattr(memory, "SAMPLE_FIRST", {"gpu": 0.2, "cpu": 0.2})  # one map of the three
    with ops.reference_ops():
        return trained_like("mcg", backbone_width=16, width=64, queries=400)


@everywhere
@torch.no_grad()
def test_inference(device, dtype, model, capsys):
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    model.to(torch.promote_types(dtype, torch.float32))
    with ops.reference_ops():
        expected = model(pixels.permute(0, 3, 1, 2).to(next(model.parameters())) / 255)
    found = fold(model, torch.device(device), dtype).of_pixels(pixels.to(device))
    assert difference(type(found)(*(one.cpu() for one in found)), expected) < TOLERANCE[dtype]
    assert not capsys.readouterr().err, "every rule holds"


@everywhere
def test_a_training_step(device, dtype, model, capsys):
    if dtype not in (torch.float32, torch.bfloat16):
        pytest.skip("training has no such precision")

    def step(device, precision):
        recipe = load_recipe(size=64, batch=4, denoising=16, precision=precision)
        trainer = Trainer(deepcopy(model), recipe, World(torch.device(device)))
        figures = trainer.step(batch.to(torch.device(device)), SCHEDULE.to(device))
        return figures.cpu(), first_moments(trainer).cpu()

    batch, precision = random_batch([4, 9, 0, 30]), "mixed" if dtype.itemsize == 2 else "float32"
    found = step(device, precision)
    with ops.reference_ops():
        exact, plain = step("cpu", "float32"), step("cpu", precision)
    for ours, theirs, truth in zip(found, plain, exact, strict=True):
        # Rounding may cost the fused step little more than it costs the plain one.
        assert difference(ours, truth) < 0.02 + 1.3 * difference(theirs, truth)
    assert not capsys.readouterr().err, "every rule holds"
