"""The guides to training from Python, fine-tuning, logging and sharing, on tiny models."""

import shutil
from dataclasses import replace

import pytest
import torch

import mcg
from mcg.model.config import VARIANTS
from mcg.model.weights import Weights
from mcg.train.recipe import RECIPES
from tests.guides import run_guide
from tests.model.checkpoints import save_checkpoint


@pytest.fixture
def folder(data, tmp_path, monkeypatch):
    small = {"size": 64, "batch": 4, "precision": "float32", "denoising": 8}
    monkeypatch.setitem(RECIPES, "fast", RECIPES["fast"].changed(small))
    monkeypatch.setitem(VARIANTS, "mcg", replace(VARIANTS["mcg-nano"], decoder_layers=1))
    (tmp_path / "DATA").symlink_to(data)
    return tmp_path


def test_python(folder):
    names = run_guide("python.md", folder, {"epochs=100": "steps=1"})
    assert names["best"].metrics["AP"] == names["evaluation"].metrics["AP"]
    assert mcg.Run(folder / "runs/second").recipe["augmentation"]["turn"] == 0.5
    assert (folder / "report/report.html").exists() and (folder / "my-detector/README.md").exists()


def test_logging(folder):
    # The trackers have tests of their own, and take seconds to start.
    run_guide("logging.md", folder, {"--epochs 100 --logger mlflow wandb": "--steps 1"})
    assert list((folder / "runs/first/tensorboard").iterdir())


def test_sharing(folder, first):
    shutil.copytree(first.path, folder / "runs/first")
    run_guide("sharing.md", folder)
    assert "My survey" in (folder / "my-detector/README.md").read_text()


def test_fine_tuning_and_a_timm_backbone_that_then_needs_no_network(folder, first, monkeypatch):
    timm = pytest.importorskip("timm")
    try:
        theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    except OSError:
        pytest.skip("the Hub does not serve timm/resnet18.a1_in1k")
    shutil.copytree(first.path, folder / "runs/first")
    shutil.copy(folder / "DATA/val/00000.jpg", folder / "photo.jpg")
    save_checkpoint(folder / "PekingU/rtdetr_r18vd_coco_o365")
    run_guide("fine-tuning.md", folder, {"--epochs 50": "--steps 1", "--epochs 80": "--steps 2"})
    assert mcg.Run(folder / "runs/second").history[-1]["step"] == 2

    monkeypatch.setattr("socket.socket.connect", None)
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    images = torch.rand(1, 3, 64, 96)
    mean, std = (torch.tensor(theirs.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    ours = Weights.load(folder / "runs/timm").model.backbone(images)
    torch.testing.assert_close(ours, theirs((images - mean) / std)[1:], atol=1e-4, rtol=1e-4)
