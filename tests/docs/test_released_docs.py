"""Programs that were written against the docs of 0.2.0 still run."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

import mcg
from mcg.train.recipe import load_recipe

NAMES = """
mcg.Detections mcg.Detector.load mcg.Detector.stream mcg.allocator.keep_freed_memory mcg.build_model
mcg.data.batches.Batches mcg.data.dataset.open_dataset mcg.errors.UserError mcg.eval.report.Setting
mcg.eval.report.write_report mcg.eval.results.read_results mcg.eval.score.score
mcg.files.atomic_folder mcg.model.backbone mcg.model.cascaded_attention mcg.model.config.ModelConfig
mcg.model.context_guided mcg.model.decoder mcg.model.encoder mcg.model.folding.fold mcg.model.neck
mcg.model.selection mcg.ops.assign mcg.ops.cases.EVERY_OP mcg.ops.deform_conv2d
mcg.ops.deformable_attention mcg.ops.joint_context mcg.ops.native.has_kernel mcg.ops.norm_silu
mcg.ops.reference_ops mcg.ops.registry.operator mcg.train.job.train mcg.train.recipe.load_recipe
mcg.Detections.to_supervision mcg.files.atomic_file
"""
OPTIONS = {
    "compare": "data out name size id-offset",
    "download": "mirror",
    "eval": "data weights results out protocol json size split tile engine id-offset allow-missing",
    "export": "out size",
    "info": "model json",
    "pack": "max-side quality",
    "predict": "out format threshold size tile track no-draw for-scoring device",
    "stats": "out json size queries",
    "train": "data out recipe model size native batch micro-batch queries epochs steps minutes "
    "init compile eager engine zero sync-norm workers cache checkpoint-minutes",
}
SETTINGS = """
model size queries batch steps optimizer rate rate_batch weight_decay warmup warmup_steps decay clip
average precision denoising label_noise
"""
AUGMENTATION = """
zoom native flip brightness saturation mosaic mixup copy_paste clean_tail blank_ignored
"""


def test_import_paths():
    for name in NAMES.split():
        resolve_name(name)


@pytest.mark.parametrize("command", OPTIONS)
def test_options(cli, command):
    words = cli(command, "--help")[1].replace(",", " ").split()
    assert not {f"--{option}" for option in OPTIONS[command].split()} - set(words)


def test_recipe_settings():
    recipe = asdict(load_recipe("paper"))
    assert set(SETTINGS.split()) <= set(recipe)
    assert set(AUGMENTATION.split()) <= set(recipe["augmentation"])


@torch.no_grad()
def test_the_model():
    from mcg.model.folding import fold

    model = mcg.build_model("mcg-nano", classes=3, context_dilation=3).eval()
    images = torch.rand(2, 3, 64, 64)
    with mcg.ops.reference_ops():
        expected = model(images)
    for logits, cxcywh in (expected, model(images), fold(model)(images)):
        assert (logits.shape, cxcywh.shape) == ((2, 60, 3), (2, 60, 4))


def test_training_predicting_and_scoring(data, folder, monkeypatch):
    import webdataset

    from mcg.data.dataset import open_dataset
    from mcg.eval.report import Setting, write_report
    from mcg.eval.results import read_results
    from mcg.eval.score import score
    from mcg.train.job import train

    monkeypatch.chdir(folder)
    assert train("DATA", "runs/first", load_recipe("fast", size=64, steps=1))

    shutil.copy(data / "raw/val/00000.jpg", "photo.jpg")
    detector = mcg.Detector.load("runs/first", size=64, device="cpu", tile=0)
    found = detector("photo.jpg")
    found[found.scores > 0.6].draw("photo.jpg").save("drawn.jpg")
    found, _ = detector(["photo.jpg", "drawn.jpg"], threshold=0)
    assert found.to_numpy().shape == (len(found.xyxy), 6) and len(found[0]) == 1
    assert [one.names[0] for one in found] == [found.classes.names[i] for i in found.labels]
    assert len(list(detector.stream(["photo.jpg", "drawn.jpg"]))) == 2

    dataset = open_dataset("DATA")
    val = dataset.split("val")
    assert all(hasattr(val[0], key) for key in ("image", "width", "height", "xyxy", "labels"))
    Path("results.json").write_text(json.dumps(found.to_coco(val[0].name)))
    detections = read_results(Path("results.json"), val, dataset.classes)
    scores = score(val, detections, dataset.classes, protocol="visdrone")
    assert "AP" in scores.metrics and "AP50" in scores.per_class[0].metrics and scores.threshold
    write_report(Path("report"), scores, val, Setting("theirs", "VisDrone", "val", size="1280"))

    shards = webdataset.WebDataset("DATA/val-000000.tar", shardshuffle=False)
    image, labels = next(iter(shards.decode("pil").to_tuple("jpg;png;bmp;tiff;webp", "json")))
    assert (labels["name"], labels["xyxy"]) == (val[0].name, val[0].xyxy.tolist())
    assert image.size == (val[0].width, val[0].height)
