import pytest

from mcg.data.dataset import open_dataset
from mcg.detections.classes import Classes
from mcg.errors import UserError
from tests.data.writers import (
    NAMES,
    SPLITS,
    contents,
    expected,
    problems,
    write,
    write_paired,
    write_yolo,
    yolo_text,
)

LISTED = f"names: {list(NAMES)}\n"


@pytest.fixture
def root(tmp_path):
    return write_yolo(tmp_path / "data")


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../datasets/drones\ntrain: images/train\nval: images/val\ntest:",
        "path: /home/ann/drones\ntrain: images/train\nval: images/val",
        "train: /content/drones/images/train/\nval: /content/drones/images/val/",
        "train: C:\\drones\\images\\train\nval: C:\\drones\\images\\val",
        "path: images\ntrain: [train]\nvalid: ./val",
        "path: {root}\ntrain: train.txt\nval: images/val",
        "",
    ],
)
def test_paths_as_people_write_them(root, paths):
    rows = ["./images/train/a.jpg", "/gone/images/train/b.jpg", "images\\train\\empty.jpg"]
    write(root / "train.txt", "\n".join(rows))
    write(root / "data.yaml", f"{paths.format(root=root)}\n{LISTED}")
    assert contents(root) == contents(root / "data.yaml") == expected()


def test_a_listed_image_that_is_missing_is_counted(root):
    write(root / "list.txt", "images/train/a.jpg\nimages/train/gone.jpg")
    write(root / "data.yaml", f"train: list.txt\n{LISTED}")
    assert problems(root, "train") == {"missing_image": 1}


def test_roboflow_export(tmp_path):
    splits = {"train": SPLITS["train"], "valid": SPLITS["val"]}
    root = write_paired(tmp_path / "data", splits, "{}/images", "{}/labels", yolo_text)
    write_paired(tmp_path, {"train": SPLITS["val"]}, "{}/images", "{}/labels", yolo_text)  # not its
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{paths}nc: 10\n{LISTED}roboflow:\n  version: 1\n")
    write(root / "README.roboflow.txt", "Exported")
    assert contents(root) == expected()
    assert contents(root / "valid") == {"val": expected()["val"]}


def test_darknet_export(tmp_path):
    write_paired(tmp_path, SPLITS, "{}", "{}", yolo_text)
    for split in SPLITS:
        write(tmp_path / split / "_darknet.labels", "\n".join(NAMES))
    assert contents(tmp_path) == expected()


def test_a_wrong_path_is_an_error_when_its_split_is_used(root):
    write(root / "data.yaml", f"train: images/train\nval: /old/val/images\n{LISTED}")
    dataset = open_dataset(root)
    assert len(dataset.split("train")) == 3
    with pytest.raises(UserError, match=r"data\.yaml: val: /old/val/images is not there"):
        len(dataset.split("val"))


def test_names_as_a_mapping_stay_text(root):
    write(root / "data.yaml", "val: images/val\nnames:\n  4: no\n  0: 007\n  9: 人\n  10: 人")
    assert open_dataset(root).classes == Classes(("007", "no", "人 (9)", "人 (10)"), (0, 4, 9, 10))
    assert contents(root)["val"]["a"][1][0][0] == "no"


def test_classes_without_names_are_the_numbers_of_all_splits(root):
    (root / "data.yaml").unlink()
    assert open_dataset(root).classes.names == tuple("012345678")
    write(root / "labels/train/classes.txt", "\n".join(NAMES))
    assert contents(root) == expected()


@pytest.mark.parametrize(
    ("extra", "row"),
    [
        ("", "3.0,0.5,0.5,0.5,0.5,"),
        ("", "3 0.25 0.25 0.75 0.3 0.5 0.75"),
        ("kpt_shape: [1, 2]", "3 0.5 0.5 0.5 0.5 0.1 0.1"),
    ],
)
def test_boxes_polygons_and_poses(root, extra, row):
    write(root / "data.yaml", f"val: images/val\n{LISTED}{extra}")
    write(root / "labels/val/a.txt", row)
    assert contents(root)["val"]["a"][1] == [("car", 24, 16, 72, 48)]


def test_boxes_and_polygons_in_one_file(root):
    rows = ["1 0 0 .5 0 .25 .5", "2 .5 .5 .5 .5", "3 .5 .25 1 .5 .75 1 .625 .5", "4 .5 .5 1 1"]
    write(root / "labels/val/a.txt", "\n".join(rows))
    assert open_dataset(root).split("val")[0].xyxy.tolist() == [
        [0, 0, 48, 32],
        [24, 16, 72, 48],
        [48, 16, 96, 64],
        [0, 0, 96, 64],
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3 0,5 0,5 0,1 0,1", "expected a number"),
        ("3 48 32 10 10", "48 is not a fraction"),
        ("3 0.5 0.5 0.1 0.1 1.57", "If it is an angle"),
        ("10 0.5 0.5 0.1 0.1", "class 10 is not among the 10"),
        ("-1 0.5 0.5 0.1 0.1", "class -1"),
        ("0.5 0.5 0.1 0.1 3", "whole number"),
    ],
)
def test_a_bad_row_is_named(root, row, cause):
    write(root / "labels/val/a.txt", f"\n{row}")
    with pytest.raises(UserError, match=rf"a\.txt:2: .*{cause}"):
        contents(root)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("val: images/val\nnames:\n\t0: car", r"data\.yaml:3: not valid YAML"),
        ("nc: 2\nnames: [car]", "nc is 2, but there are 1 names"),
        ("names: car, van", "names must be a list"),
    ],
)
def test_a_bad_yaml_file_is_named(root, text, message):
    write(root / "data.yaml", text)
    with pytest.raises(UserError, match=message):
        open_dataset(root)
