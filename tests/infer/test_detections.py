import numpy as np
import pytest
import torch
from PIL import Image

from mcg import Detections
from mcg.detections.classes import Classes
from mcg.detections.detections import Origin
from mcg.errors import UserError
from mcg.images.draw import class_colour

FOUND = Detections(
    np.array([[10, 20, 18, 30], [40, 5, 50, 9]], np.float32),
    np.array([0.75, 0.5], np.float32),
    np.array([1, 0]),
    Classes(("car", "van"), (3, 90)),
)


def test_conversions():
    assert FOUND.to_numpy().tolist() == [[10, 20, 18, 30, 0.75, 1], [40, 5, 50, 9, 0.5, 0]]
    assert FOUND.to_coco(7)[0] == {
        "image_id": 7,
        "category_id": 90,
        "bbox": [10, 20, 8, 10],
        "score": 0.75,
    }
    theirs = FOUND.to_supervision()
    assert theirs.area.tolist() == [80, 40] and theirs["class_name"].tolist() == ["van", "car"]
    assert (theirs.confidence.tolist(), theirs.class_id.tolist()) == ([0.75, 0.5], [1, 0])


def test_classes_may_come_as_a_list():
    assert FOUND.only(["Car"]).names == ["car"] and len(FOUND.only({"car"}, "van")) == 2


def test_a_position_or_a_loop_gives_single_detections():
    assert FOUND[-1].to_numpy().tolist() == [[40, 5, 50, 9, 0.5, 0]]
    assert [one.names for one in FOUND] == [["van"], ["car"]]


def test_nothing_found_converts_too():
    empty = FOUND[:0]
    assert (empty.to_numpy().shape, empty.to_coco(1), len(empty.to_supervision())) == (
        (0, 6),
        [],
        0,
    )


def test_drawing_outlines_a_copy(tmp_path):
    image = Image.new("RGB", (60, 40))
    image.save(tmp_path / "black.png")
    files = str(tmp_path / "black.png"), (tmp_path / "black.png").read_bytes()
    for source in (image, np.array(image), np.zeros((40, 60)), torch.zeros(3, 40, 60), *files):
        drawn = FOUND.draw(source)
        assert (drawn.getpixel((9, 25)), drawn.getpixel((10, 25))) == (class_colour(1), (0, 0, 0))
    assert image.getbbox() is None


def test_classes_by_name_and_the_view_in_a_notebook(tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    found = Detections(
        np.array([[1.0, 2, 30, 40]] * 3),
        np.array([0.9, 0.8, 0.7]),
        np.array([2, 0, 2]),
        Classes(("<b>", "bus", "Small van"), (1, 2, 3)),
        origin=Origin(tmp_path / "a.png"),
    )
    assert found.only("small-van", "bus").scores.tolist() == [0.9, 0.7]
    with pytest.raises(UserError, match="no class 'cat'"):
        found.only("cat")
    assert repr(found[1:]) == f"<Detections in {tmp_path}/a.png: <b> 1, Small van 1>"
    assert found.draw().getbbox()
    html = found._repr_html_()
    assert "<img" in html and "<td>&lt;b&gt;</td><td>0.80</td>" in html and "<b>" not in html
