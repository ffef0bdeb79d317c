import pytest

from mcg.data.dataset import open_dataset
from mcg.data.shards.pack import pack
from mcg.detections.classes import Classes
from mcg.errors import UserError
from tests.data.writers import (
    NAMES,
    SPLITS,
    contents,
    edit_json,
    expected,
    problems,
    write,
    write_coco,
)


@pytest.fixture
def file(tmp_path):
    return write_coco(tmp_path / "data") / "annotations/instances_train2017.json"


@pytest.mark.parametrize(
    ("images", "name", "prefix"),
    [
        ("images/{}", "{}.json", ""),
        ("{}/images", "{}/labels.json", "images/"),
        ("{}/imgs", "{}/annotations/instances_default.json", ""),
        ("{}", "annotations/{}.json", "D:\\drone\\photos\\"),
        ("{}_images", "{}_coco.json", "/home/ann/"),
    ],
)
def test_layouts(tmp_path, images, name, prefix):
    assert contents(write_coco(tmp_path / "data", SPLITS, images, name, prefix)) == expected()


def test_splits_that_share_a_folder(tmp_path):
    splits = {"train": SPLITS["train"][:2], "val": SPLITS["train"][2:]}
    root = write_coco(tmp_path / "test", splits, "images", "{}.json")
    assert contents(root) == expected(splits)
    assert problems(root, "train") == {}


def test_roboflow_export_loses_its_supercategory(tmp_path):
    def add_parent(document):
        for category in document["categories"]:
            category["supercategory"] = "car"
        document["categories"].insert(0, {"id": 0, "name": "car", "supercategory": "none"})

    root = write_coco(tmp_path / "data", SPLITS, "{}", "{}/_annotations.coco.json")
    for file in root.rglob("*.json"):
        edit_json(file, add_parent)
    assert open_dataset(root).classes == Classes(NAMES, tuple(range(1, 11)))
    assert contents(root) == expected()


def test_what_scoring_needs_survives_packing(file, tmp_path):
    def change(document):
        document["categories"] = [{"id": key, "name": f"c{key}"} for key in (90, 3, 7)]
        document["images"][0]["id"] = "first"
        document["annotations"] = [
            {"image_id": "first", "category_id": 90, "bbox": [1, 2, 3.5, 4], "area": 9.5},
            {"image_id": "first", "category_id": "3", "bbox": ["1", 2, 3, 4]},
            {"image_id": "first", "category_id": 7.0, "bbox": [0, 0, 9, 9], "iscrowd": True},
            {"image_id": "1", "category_id": 3, "bbox": [0, 0, 9, 9]},
            {"image_id": 77, "category_id": 3, "bbox": [0, 0, 9, 9]},
        ]

    edit_json(file, change)
    assert problems(file, "train") == {"orphan_box": 1}
    for dataset in (open_dataset(file), pack(file, tmp_path / "shards")):
        assert dataset.classes == Classes(("c3", "c7", "c90"), (3, 7, 90))
        a, b, _ = sorted(
            (s for split in dataset.splits.values() for s in split), key=lambda s: s.name
        )
        assert (a.image_id, b.image_id, len(b.labels)) == ("first", 1, 1)
        assert (a.labels.tolist(), a.areas.tolist()) == ([2, 0], [9.5, 12])
        assert (a.crowd_xyxy.tolist(), a.crowd_labels.tolist()) == ([[0, 0, 9, 9]], [1])


def test_splits_that_number_their_categories_differently(file, capsys):
    def renumber(document):
        for item in document["categories"]:
            item["id"] = 11 - item["id"]
        for item in document["annotations"]:
            item["category_id"] = 11 - item["category_id"]

    edit_json(file, renumber)
    assert contents(file.parents[1]) == expected()
    assert "'car' is category 7 here; results call it 4" in capsys.readouterr().err


def test_another_splits_image_does_not_stand_in(file):
    (file.parents[1] / "train2017/a.jpg").unlink()
    assert list(contents(file)["train"]) == ["b", "empty"]


def test_labels_without_any_image_can_be_scored_but_not_packed(file, tmp_path):
    alone = write(tmp_path / "alone/train.json", file.read_text())
    assert contents(alone)["train"] == expected()["train"]
    assert problems(alone, "train") == {"labels_only": 3}
    with pytest.raises(UserError, match=r"\.jpg: no such image"):
        pack(alone, tmp_path / "shards")


def test_an_empty_file_is_not_taken_for_a_stray_one(file):
    with pytest.raises(UserError, match=r"train2017\.json:1: not valid JSON"):
        contents(write(file, "").parents[1])


def test_two_files_for_one_split(file):
    write(file.with_name("captions_train2017.json"), '{"images": []}')
    assert contents(file.parents[1]) == expected()
    write(file.with_name("fixed_train.json"), file.read_text())
    with pytest.raises(UserError, match="both label the split train"):
        open_dataset(file.parents[1])


@pytest.mark.parametrize(
    ("section", "change", "cause"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "four numbers"),
        ("annotations", {"bbox": [1, 2, 3, None]}, "expected a number"),
        ("annotations", {"category_id": 99}, "category 99 is not among"),
        ("annotations", {"image_id": None}, 'has no "image_id"'),
        ("images", {"id": 0}, "id 0 is used twice"),
        ("images", {"file_name": "a.jpg"}, "already the image with id 0"),
        ("images", {"width": 140, "height": 100}, "140×100, but .*b.jpg is 70×50"),
        ("categories", {"id": 1}, "id 1 is used twice"),
    ],
)
def test_a_bad_entry_is_named(file, section, change, cause):
    edit_json(file, lambda document: document[section][1].update(change))
    with pytest.raises(UserError, match=rf"train2017\.json: {section}\[1\]: .*{cause}"):
        contents(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"images": [\n{"id": 1,,}', r"json:2: not valid JSON"), ("[]", 'no list "categories"')],
)
def test_a_file_that_is_not_coco(file, text, message):
    with pytest.raises(UserError, match=message):
        contents(write(file, text))
