"""What release 0.1.0 wrote from `write_source`. Never change either to suit the code."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mcg.data.dataset import open_dataset
from mcg.detections.classes import Classes
from mcg.images.decode import load_image
from tests.data.writers import contents, write

SHARDS = Path(__file__).parent / "shards-0.1.0"  # packed with max_side=32, 2 samples a shard
IMAGES = {  # split: name, size, colour
    "train": [("a", (6, 4), (200, 0, 0)), ("b", (8, 4), (0, 200, 0)), ("día.1", (4, 4), (9, 9, 9))],
    "val": [("large", (64, 48), (0, 0, 200))],
}
ROWS = [  # of the first image of each split
    {"category_id": 7, "bbox": [1, 0.5, 2, 3], "area": 4.5},
    {"category_id": 3, "bbox": [0, 0, 3, 2], "iscrowd": 1},
    {"category_id": 3, "bbox": [1, 1, 0, 2]},
]


def write_source(root):
    for split, images in IMAGES.items():
        document = {
            "categories": [{"id": 3, "name": "car"}, {"id": 7, "name": "人"}],
            "images": [{"id": n, "file_name": f"{one[0]}.bmp"} for n, one in enumerate(images)],
            "annotations": [row | {"image_id": 0} for row in ROWS],
        }
        write(root / split / f"{split}.json", json.dumps(document))
        for name, size, colour in images:
            Image.new("RGB", size, colour).save(root / split / f"{name}.bmp")
    return root


def test_its_shards_open_whole(tmp_path):
    dataset = open_dataset(SHARDS)
    assert dataset.classes == Classes(("car", "人"), (3, 7))
    fingerprint = "21ba20d8f1ef511f87472951cbb4d4d9c70519275279c9bb927fadc0dfb35ed8"
    assert dataset.fingerprint == fingerprint
    assert contents(SHARDS) == contents(write_source(tmp_path))
    assert dataset.split("train").shard_sizes == [2, 1]
    for name, images in IMAGES.items():
        split = dataset.split(name)
        assert (split.most_objects, max(split.long_sides)) == (1, {"train": 8, "val": 64}[name])
        assert split.known_problems().to_json()["empty_box"]["count"] == 1
        samples = sorted(split, key=lambda sample: sample.image_id)
        for sample, (_, _, colour) in zip(samples, images, strict=True):
            assert np.mean(load_image(sample.image), (0, 1)) == pytest.approx(colour, abs=2)
        first = samples[0]
        assert (first.xyxy.tolist(), first.areas.tolist()) == ([[1, 0.5, 3, 3.5]], [4.5])
        assert (first.crowd_xyxy.tolist(), first.crowd_labels.tolist()) == ([[0, 0, 3, 2]], [0])


def test_its_runs_still_know_their_loose_data(tmp_path):
    """A run resumes only on data with the fingerprint that it recorded."""
    fingerprint = "edc489960ca22d58777d3317e095cf6dac377fe8920ef3ebb7560a25d1374c14"
    assert open_dataset(write_source(tmp_path)).fingerprint == fingerprint
