import pytest

from mcg.data.dataset import open_dataset
from mcg.data.formats.visdrone import CLASSES
from mcg.errors import UserError
from tests.data.writers import (
    NAMES,
    SPLITS,
    Picture,
    contents,
    expected,
    problems,
    voc_text,
    write,
    write_paired,
    write_voc,
)

VAL = SPLITS["val"][0]


def test_devkit_layout_with_image_sets(tmp_path):
    top = tmp_path / "VOCdevkit/VOC2007"
    write_paired(top, {"": SPLITS["train"]}, "JPEGImages", "Annotations", voc_text, ".xml")
    sets = {"train": "a\ngone", "val": "b.jpg", "trainval": "a\nb", "car_val": "b -1"}
    for name, text in sets.items():
        write(top / f"ImageSets/Main/{name}.txt", text)
    for path in (tmp_path, top):
        found = {split: list(samples) for split, samples in contents(path).items()}
        assert found == {"train": ["a"], "val": ["b"], "other": ["empty"]}
    assert problems(top, "train") == {"missing_image": 1}


def test_classes_are_the_sorted_names_of_all_splits(tmp_path):
    assert open_dataset(write_voc(tmp_path)).classes.names == ("bus", "car", "pedestrian", "van")


def test_visdrones_classes_keep_their_ids(tmp_path):
    picture = Picture("a.jpg", [(name, 1, 1, 5, 5) for name in NAMES])
    assert open_dataset(write_voc(tmp_path, {"val": [picture]})).classes == CLASSES


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<xmin>5<", "<xmin>\n 5.0 <"),
        ("<width>96", "<width>0"),
        ("<difficult>0", "<difficult>Unspecified"),
        ("<name>van", "<part><name>wheel</name><bndbox><xmin>1</xmin></bndbox></part><name> van"),
    ],
)
def test_spellings(tmp_path, old, new):
    write(write_voc(tmp_path) / "val/a.xml", voc_text(VAL).replace(old, new))
    assert contents(tmp_path) == expected()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("van", "van & car", r"a\.xml:4: not valid XML"),
        ("<ymax>31</ymax>", "", r"a\.xml: object 1, <ymax>: expected a number"),
        ("<name>van</name>", "", r"a\.xml: object 1: has no <name>"),
        ("<width>96", "<width>960", r"a\.xml: labels an image of 960×64"),
    ],
)
def test_a_bad_file_is_named(tmp_path, old, new, message):
    write(write_voc(tmp_path) / "val/a.xml", voc_text(VAL).replace(old, new))
    with pytest.raises(UserError, match=message):
        contents(tmp_path)
