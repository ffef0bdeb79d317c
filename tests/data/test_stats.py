import json

import pytest
from PIL import Image

from mcg.data.shards.pack import pack
from tests.data.writers import NAMES, Picture, write_visdrone, write_voc


@pytest.mark.parametrize("packed", [False, True])
def test_json(tmp_path, cli, packed):
    boxes = [("car", 0, 0, 3, 3), ("car", 0, 0, 4, 9), ("bus", 0, 0, 20, 20), ("bus", 1, 1, 1, 1)]
    root = write_visdrone(
        tmp_path / "data", {"val": [Picture("a.jpg", boxes), Picture("b.jpg", [])]}
    )
    data = pack(root, tmp_path / "shards").path if packed else root
    status, out, _ = cli("stats", data, "--json", "--size", 192, "--queries", 2)
    val = json.loads(out)["splits"]["val"]
    assert (status, val["images"], val["boxes"], val["images_without_objects"]) == (0, 2, 3, 1)
    assert val["classes"] == dict.fromkeys(NAMES, 0) | {"car": 2, "bus": 1}
    assert (val["median_object_px"], val["tiny_object_percent"]) == (12, 33.33)
    assert (val["images_over_queries"], val["recall_ceiling_percent"]) == (1, 66.67)
    place = f"{root}/VisDrone2019-DET-val/annotations/a.txt:4"
    assert val["problems"] == {"empty_box": {"count": 1, "examples": [place]}}


def test_names_stay_text_in_tables_and_pictures(tmp_path, cli):
    names = ["[/bold]", r"$\nope{$", ":car:", "行人"]
    splits = {
        "train": [Picture("a.jpg", [(name, 1, 20, 90, 60) for name in names])],
        "val": [Picture("a.jpg", [])],
    }
    status, out, _ = cli("stats", write_voc(tmp_path / "data", splits), "--out", tmp_path / "out")
    assert status == 0 and all(name in out for name in names)
    for file in ("plots.png", "samples-train.jpg", "samples-val.jpg"):
        with Image.open(tmp_path / "out" / file) as picture:
            assert picture.convert("L").getextrema()[1] > 200
