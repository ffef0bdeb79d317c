import csv
import tarfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from mcg.data.dataset import open_dataset
from mcg.data.problems import Problem
from mcg.data.stats import measure


@pytest.fixture(scope="module")
def all_labels(real_data, tmp_path_factory):
    """VisDrone's 8,629 label files, each with a blank image of the true size."""
    root, blanks = tmp_path_factory.mktemp("visdrone"), tmp_path_factory.mktemp("blanks")
    with tarfile.open(real_data / "visdrone-annotations.tar.xz") as tar:
        tar.extractall(root, filter="data")
    for folder in root.glob("VisDrone*"):
        (folder / "images").mkdir()
    for row in csv.DictReader((root / "image_sizes.csv").read_text().splitlines()):
        size = int(row["width"]), int(row["height"])
        if not (blank := blanks / f"{size}.jpg").exists():
            Image.new("L", size).save(blank)
        (root / f"VisDrone2019-DET-{row['split']}/images/{row['stem']}.jpg").hardlink_to(blank)
    return open_dataset(root)


@pytest.mark.parametrize(
    ("name", "images", "rows", "empty", "repeats"),
    [("train", 6471, 343_205, 1, 4), ("val", 548, 38_759, 0, 0), ("test-dev", 1610, 75_102, 0, 0)],
)
def test_all_of_visdrones_labels(all_labels, name, images, rows, empty, repeats):
    # Two of train's repeats are whole rows, and two differ in their occlusion column only.
    split = all_labels.split(name)
    problems = split.known_problems()
    boxes = sum(len(split.read(position, problems).labels) for position in range(len(split)))
    assert (len(split), boxes) == (images, rows - empty)
    del problems.counts[Problem.OTHERS_BOX]
    assert problems.counts == Counter({Problem.EMPTY_BOX: empty, Problem.DUPLICATE_BOX: repeats})


def test_visdrone_mini(real_data):
    splits = open_dataset(real_data / "visdrone-mini").splits
    counts = {name: (len(s), sum(len(x.labels) for x in s)) for name, s in splits.items()}
    assert counts == {"train": (591, 40_155), "val": (110, 7527)}


def test_a_yolo_conversion_gives_the_original_boxes(real_data, tmp_path):
    original = real_data / "visdrone-mini/VisDrone2019-DET-val"
    (tmp_path / "images").symlink_to(original / "images")
    (tmp_path / "labels").symlink_to(real_data / "formats/yolo-val-labels")
    converted, native = (open_dataset(path).split("val") for path in (tmp_path, original))
    for ours, theirs in zip(converted, native, strict=True):
        assert ours.name == theirs.name
        assert np.array_equal(ours.xyxy, theirs.xyxy) and np.array_equal(ours.labels, theirs.labels)


def test_sahis_coco_file(real_data):
    dataset = open_dataset(real_data / "formats/coco-sahi-first50.json")
    (split,) = measure(dataset).to_json()["splits"].values()
    assert (split["images"], split["boxes"], dataset.classes.ids) == (50, 3326, (0, 1))
