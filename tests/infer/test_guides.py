"""The commands and code of the guides to prediction."""

import json
import shutil

import pytest

from mcg import Detector
from mcg.data.scenes import CLASSES
from tests.guides import run_guide
from tests.infer.mosaic import scenes, write_mosaic
from tests.infer.rasters import TURNED, rings, write_geojson
from tests.infer.streams import camera
from tests.infer.tables import read_table
from tests.infer.test_video import needs_opencv, played, write_video

PARTS = scenes(100)  # a chip that repeats one in train would be skipped in val


@pytest.fixture
def folder(tmp_path, weights, photo):
    shutil.copytree(weights.parent, tmp_path / "runs/first")
    (tmp_path / "photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.jpg"):
        photo.save(tmp_path / name)
    write_video(tmp_path / "flight.mov", [PARTS[0][0]] * 6).rename(tmp_path / "flight.mp4")
    return tmp_path


def test_prediction(folder):
    summary = run_guide("prediction.md", folder)["summary"]
    assert sum(summary.totals.values()) == len(read_table(folder / "table/objects.csv")) > 0


def test_scale(folder):
    run_guide("scale.md", folder)
    assert (folder / "found/a.txt").exists() and (folder / "quick/a.txt").exists()


def test_maps_train_score_and_predict(folder, capsys):
    (folder / "site").mkdir()
    boxes, labels = write_mosaic(folder / "site/ortho.tif", 384, PARTS)
    names = [{"class": CLASSES[label]} for label in labels]
    write_geojson(folder / "site/ortho.geojson", rings(boxes, TURNED), names)
    short = "--steps 2 --model mcg-nano --size 64 --batch 2 --workers 0 --device cpu"
    cars = run_guide("maps.md", folder, {"--epochs 50": short})["cars"]
    assert len(json.loads((folder / "cars.geojson").read_text())["features"]) == len(cars)
    assert Detector.load(folder / "runs/site").metres_per_pixel == pytest.approx(0.05, 1e-3)
    assert "AP50" in capsys.readouterr().out and (folder / "mapped/ortho.geojson").exists()


@needs_opencv
def test_counting(folder):
    run_guide("counting.md", folder)
    assert [row["count"] for row in read_table(folder / "traffic/totals.csv")] == [
        "objects",
        "objects in car park",
        "crossings of gate, up",
        "crossings of gate, down",
    ]


def test_prelabels(folder):
    run_guide("prelabels.md", folder)
    assert [file.name for file in (folder / "frames/labels").iterdir()] == ["flight_000001.txt"]


@needs_opencv
def test_video(folder):
    with camera("rtsp", [PARTS[0][0][:64, :64].copy()] * 4) as url:
        swaps = {
            '"rtsp://user:password@camera/live"': f"{url} --reconnect 0",
            "--start 1:30 --end 2:00": "--start 0:00.04",
        }
        assert run_guide("video.md", folder, swaps)["frame"].number == 6
    assert [file.name for file in (folder / "part/frames").iterdir()] == ["000002.txt"]
    assert len(played(folder / "live/video.mp4")) == 4
