"""A folder of JPEGs through `predict`, against the bare model on pixels that are already there."""

from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from mcg import Detector
from mcg.data.scenes import scene
from mcg.geometry.size import Size
from mcg.infer.outputs import best_classes
from mcg.infer.predict import find_sources, predict
from mcg.model.weights import Weights
from tests.benchmarks.settings import gpu
from tests.model.helpers import trained_like

OBJECTS = 60  # found in each image, about as in VisDrone


def photos(folder, number):
    """1360×765, with enough grain to take 200 KB each, as VisDrone's do."""
    rng = np.random.default_rng(0)
    pixels = np.array(scene(rng)[0].resize((1360, 765))) + rng.normal(0, 5, (765, 1360, 1))
    folder.mkdir()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "0.jpg", quality=85)
    for i in range(1, number):
        (folder / f"{i}.jpg").hardlink_to(folder / "0.jpg")
    return find_sources(folder)


@pytest.mark.parametrize(("device", "number"), [("cpu", 8), gpu(2048)])
def test_folder_of_jpegs(race, benchmark, tmp_path, device, number):
    weights = Weights(trained_like("mcg"), Size(640, 640), tuple("abcdefghij"), tuple(range(10)))
    detector, images = (
        Detector(weights, device=device, nms_iou=1),
        photos(tmp_path / "photos", number),
    )
    pixels = torch.stack([next(detector.read([images["0"]])).pixels] * detector.batch)
    runner, runs = detector.runner, count()

    def ranked(pixels, ranking):
        rows = runner.ranked(pixels, ranking)
        rows[..., 4] = 0.9 * (np.arange(rows.shape[1]) < OBJECTS)
        return rows

    def ours():
        # Random weights would find nothing, and leave nothing to write.
        with patch.object(detector, "runner", SimpleNamespace(ranked=ranked)):
            predict(detector, images, tmp_path / str(next(runs)), draw=False)

    def bare():
        for _ in range(number // detector.batch):
            runner.ranked(pixels, best_classes)

    race(ours, {"the bare model": bare}, floor=0.5)
    benchmark.extra_info["fps"] = number / benchmark.extra_info["ours"]
    assert len((tmp_path / "0/0.txt").read_text().splitlines()) == OBJECTS
