"""Transformers checkpoints and Hub names as WEIGHTS."""

import json

import numpy as np
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError

from mcg import Detector
from mcg.data.scenes import scene
from mcg.errors import UserError
from mcg.model.hub import locate
from tests.model.checkpoints import NAMES, save_checkpoint

LIKE_R101 = {
    "bottleneck": True,
    "encoder_hidden_dim": 96,
    "encoder_ffn_dim": 512,
    "hidden_expansion": 1.0,
    "freeze_backbone_batch_norms": True,
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    save_checkpoint(folder := tmp_path_factory.mktemp("checkpoint"))
    return folder


@pytest.mark.parametrize("kind", [{}, {"version": "RTDetrV2"}, LIKE_R101], ids=["v1", "v2", "r101"])
def test_predict_gives_a_checkpoints_own_boxes(kind, tmp_path, cli):
    model, processor = save_checkpoint(tmp_path / "saved", **kind)
    image = scene(np.random.default_rng(0))[0].resize((200, 150))
    image.save(tmp_path / "photo.png")
    with torch.no_grad():
        outputs = model(**processor(image, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, 0, [(150, 200)])
    boxes = theirs["boxes"].clamp(min=0).minimum(torch.tensor([200, 150] * 2))

    options = "--format", "coco", "--for-scoring", "--out", tmp_path / "out"
    status, _, error = cli("predict", tmp_path / "saved", tmp_path / "photo.png", *options)
    assert status == 0, error
    rows = json.loads((tmp_path / "out" / "results.json").read_text())
    ours = torch.tensor([[*row["bbox"], 100 * row["score"], row["category_id"]] for row in rows])
    ours[:, 2:4] += ours[:, :2]
    expected = torch.column_stack([boxes, 100 * theirs["scores"], theirs["labels"]])
    assert len(ours) == len(expected) == 20
    assert torch.cdist(ours, expected, torch.inf).amin(0).max() < 0.5


def test_large_frames_get_tiles(checkpoint):
    detector = Detector.load(checkpoint)
    detector(np.zeros((300, 500, 3), np.uint8))
    assert detector.classes.names == tuple(NAMES)
    assert "tiles of 160" in detector.setting


def test_a_checkpoint_that_would_give_other_boxes_is_refused(tmp_path):
    save_checkpoint(tmp_path, "RTDetrV2", decoder_method="discrete")
    with pytest.raises(UserError, match="decoder_method is 'discrete'"):
        Detector.load(tmp_path)


@pytest.fixture
def hub(checkpoint, monkeypatch, tmp_path):
    """Serves the checkpoint as some/rtdetr, and lists the names asked for."""
    asked = []

    def download(name, file):
        asked.append(name)
        if name != "some/rtdetr":
            raise LocalEntryNotFoundError("not in the cache")
        return str(checkpoint / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    return asked


def test_a_hub_name_is_weights(hub):
    assert Detector.load("some/rtdetr").classes.names == tuple(NAMES)
    with pytest.raises(UserError, match="some/other: no such file or folder, and the Hugging"):
        Detector.load("some/other")


@pytest.mark.parametrize("path", ["runs/first", "here/first", "a/b/c", "a/w.safetensors", "first"])
def test_a_mistyped_path_is_not_sent_to_the_hub(path, hub, tmp_path):
    (tmp_path / "here").mkdir()
    with pytest.raises(UserError, match="no such file or folder"):
        locate(path)
    assert not hub
