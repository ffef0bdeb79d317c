"""Comparing class names, and `--classes`."""

import json

import numpy as np
import pytest

import mcg
from mcg.data.dataset import open_dataset
from mcg.detections import Detections
from mcg.detections.class_map import ClassMap
from mcg.detections.classes import Classes, name_key
from mcg.errors import UserError
from tests.data.writers import (
    Picture,
    contents,
    edit_json,
    write,
    write_coco,
    write_visdrone,
    write_voc,
)

BOXES = [("car", 1, 1, 9, 9), ("van", 11, 1, 19, 9), ("bus", 21, 1, 29, 9)]
VAL = {"val": [Picture("a.jpg", BOXES)]}
SPELLINGS = ["café car", "cafe\u0301 car", "café\u00a0car", "café car\u200b", "Café_Car"]


def test_what_is_one_name():
    assert len(set(map(name_key, SPELLINGS))) == 1
    different = ["a", "A", "1-2", "12", "-1", "1", "B+", "B-", "+", "-"]
    assert len(set(map(name_key, different))) == len(different)


def test_spellings_make_no_second_class(tmp_path):
    picture = Picture("a.jpg", [(name, 1, 1, 9 + at, 9) for at, name in enumerate(SPELLINGS)])
    assert open_dataset(write_voc(tmp_path / "voc", {"val": [picture]})).classes.names == (
        "café car",
    )

    def respell(document):
        for category, name in zip(document["categories"][3:5], SPELLINGS[1:], strict=False):
            category["name"] = name

    root = write_coco(tmp_path / "coco", VAL)
    edit_json(root / "annotations/instances_val2017.json", respell)
    assert [box[0] for box in contents(root)["val"]["a"][1]] == ["café car", "café car", "bus"]


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("van, CAR", ["CAR", "van"]),
        ("car=vehicle,van=vehicle", ["vehicle", "vehicle"]),
        ("van=car", ["car", "car"]),
        ("van=car,*", ["car", "car", "bus"]),
        ("van=", ["car", "bus"]),
        ("van=ignore", ["car", "bus"]),
        ("car=van,van=car", ["van", "car"]),
        ({"vehicle": ["car", "bus"], "van": None}, ["vehicle", "vehicle"]),
        (("a.yaml", "car: vehicle\nbus: vehicle"), ["vehicle", "vehicle"]),
        (("a.json", '["bus"]'), ["bus"]),
        (("a.txt", "\ufeffbus\r\n\r\nvan=car\r\n"), ["car", "car", "bus"]),
    ],
)
def test_keeping_dropping_merging_and_renaming(tmp_path, given, names):
    given = write(tmp_path / given[0], given[1]) if isinstance(given, tuple) else given
    dataset = open_dataset(write_visdrone(tmp_path / "data", VAL), classes=given)
    (sample,) = dataset.split("val")
    assert [dataset.classes.names[label] for label in sample.labels] == names
    assert len(sample.ignored_xyxy) == (given == "van=ignore")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("car,vann", "no class 'vann'"),
        ("car=vehicle,vann=vehicle", "no class 'vann'"),
        ("car=a,car=b", "two new names"),
        (",", "names no class"),
        ("*=", "keeps none"),
        ("gone.yaml", "no such file"),
        ({"car": {"a": "b"}}, "list of names"),
    ],
)
def test_a_wrong_mapping_is_refused(tmp_path, given, cause):
    with pytest.raises(UserError, match=cause):
        len(open_dataset(write_visdrone(tmp_path, VAL), classes=given).classes)


def test_stats_pack_and_eval_agree(tmp_path, cli):
    root, option = write_visdrone(tmp_path / "data", VAL), ("--classes", "van=car")
    assert cli("pack", root, tmp_path / "shards", *option)[0] == 0
    for arguments in ([root, *option], [tmp_path / "shards"]):
        assert json.loads(cli("stats", *arguments, "--json")[1])["splits"]["val"]["classes"] == {
            "car": 2
        }
    swapped = write(tmp_path / "found/a.txt", "1,1,8,8,.9,5,-1,-1\n11,1,8,8,.9,4,-1,-1").parent
    assert mcg.evaluate(root, results=swapped).metrics["AP"] == 0
    assert mcg.evaluate(root, results=swapped, classes="van=car").metrics["AP"] == 100


def test_merged_detections_hold_a_box_once():
    xyxy = np.array([[0, 0, 5, 5], [0, 0, 5, 5], [1, 1, 9, 9], [2, 2, 9, 9]], float)
    classes = Classes(("car", "van", "bus"), (4, 5, 9))
    found = Detections(xyxy, np.array([0.9, 0.8, 0.7, 0.6]), np.array([1, 0, 2, 0]), classes)
    merged = ClassMap.parse("van=car")(found)
    assert (merged.scores.tolist(), merged.classes) == ([0.9, 0.6], Classes(("car",), (4,)))
