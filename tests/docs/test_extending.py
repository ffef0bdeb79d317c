"""Each extension is added by following docs/extending.md alone."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mcg
from mcg.errors import UserError
from mcg.model.folding import fold
from mcg.model.folding.check import every_token
from mcg.model.weights import LAST, Weights
from tests.guides import run_guide
from tests.model.helpers import assert_same_queries

PAGE = "extending.md"
ON_CPU = {"--steps 4": "--steps 4 --device cpu --log-every 1"}  # where resuming is bit for bit


def assert_resumed_folded_and_exported(folder, output):
    run = mcg.Run(folder / "runs/trial")
    assert run.finished and "Resuming at step 2" in output.err and "AP50" in output.out
    assert "unfolded" not in output.err and "cannot be folded" not in output.err
    model, images = Weights.load(run.path / LAST).model, torch.rand(1, 3, 64, 64)
    with torch.no_grad(), every_token(model):
        assert_same_queries(fold(model)(images), model(images), 1e-3)
    assert mcg.Detector.load(folder / "trial.onnx").classes == run.detector().classes
    return model


def train_unbroken(folder):
    recipe = folder / "recipe.yaml"
    run = mcg.fit(folder / "DATA", folder / "unbroken", recipe=recipe, steps=4, device="cpu")
    return Weights.load(run.path / LAST).model.state_dict()


def test_a_timm_backbone_trains_resumes_folds_and_exports(folder, monkeypatch, capsys):
    pytest.importorskip("timm")
    pytest.importorskip("onnxruntime")
    downloads = []
    monkeypatch.setattr(
        "timm.models._builder.load_pretrained", lambda *_, **__: downloads.append(1)
    )
    tiny = {"resnet18.a1_in1k": "test_efficientnet"}  # its norms hold their activations
    run_guide(PAGE, folder, ON_CPU | tiny, ["A backbone", "Trying it"])
    model = assert_resumed_folded_and_exported(folder, capsys.readouterr())
    assert model.backbone.name == "timm/test_efficientnet" and len(downloads) == 1
    torch.testing.assert_close(model.state_dict(), train_unbroken(folder), rtol=0, atol=0)


def test_a_loss_term_trains_resumes_folds_and_exports(folder, capsys):
    pytest.importorskip("onnxruntime")
    run_guide(PAGE, folder, ON_CPU, ["A loss term", "Trying it"])
    output = capsys.readouterr()
    unbroken = train_unbroken(folder)
    del sys.modules["my_loss"]  # the weights must not need it
    state = assert_resumed_folded_and_exported(folder, output).state_dict()
    torch.testing.assert_close(state, unbroken, rtol=0, atol=0)

    steps = [record for record in mcg.Run(folder / "runs/trial").history if "loss" in record]
    assert len(steps) == 4
    assert all(one["my_loss.centre"] > 0 and one["denoising_my_loss.centre"] > 0 for one in steps)
    with pytest.raises(UserError, match=r"loss.weights was .*my_loss.centre"):
        mcg.fit(folder / "DATA", folder / "runs/trial", steps=5, device="cpu")
    without = mcg.fit(folder / "DATA", folder / "without", steps=4, device="cpu")
    plain = Weights.load(without.path / LAST).model.state_dict()
    assert not all(map(torch.equal, state.values(), plain.values()))


def test_a_block_trains_and_folds_in_an_edited_clone(folder):
    shutil.copytree(Path(mcg.__file__).parent, folder / "mcg")
    run_guide(PAGE, folder, sections=["A block"])
    tiny = "--model mcg-nano --size 64 --batch 2 --steps 1 --workers 0"
    command = f"-m mcg train --data DATA --out run --recipe recipe.yaml {tiny}".split()
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "unfolded" not in done.stderr and "cannot be folded" not in done.stderr
    assert b"backbone.stages.0.0.body.1.gate.conv.weight" in (folder / "run" / LAST).read_bytes()


def test_a_logger(folder, capsys):
    run_guide(PAGE, folder, {"steps=4": "steps=1"}, ["A logger"])
    assert "at step 1" in capsys.readouterr().out and len(list(folder.glob("val-*.jpg"))) == 4


def test_an_op(tmp_path):
    names = run_guide(PAGE, tmp_path, sections=["An op"])
    assert "mcg_gate" in names["case"]().grad_fn.name(), "the operator ran, not the reference"
