import json
import runpy
import shutil
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from mcg import Detector, Run
from mcg.data import download
from mcg.data.scenes import scene

PIPELINES = Path(__file__).parents[1] / "pipelines"
SPLITS = [f"VisDrone2019-DET-{name}" for name in ("train", "val", "test-dev")]


def write_annotations(path, objects):
    rows = (f"{a},{b},{c - a},{d - b},1,{k + 1},0,0\n" for (a, b, c, d), k in objects)
    path.write_text("".join(rows))


@pytest.fixture
def visdrone(tmp_path):
    rng = np.random.default_rng(0)
    for split in SPLITS:
        images, labels = (
            tmp_path / "visdrone" / split / part for part in ("images", "annotations")
        )
        images.mkdir(parents=True)
        labels.mkdir()
        for n in range(2):
            image, objects = scene(rng)
            image.save(images / f"{n}.jpg")
            write_annotations(labels / f"{n}.txt", [(xyxy, label) for label, xyxy in objects])
    return tmp_path / "visdrone"


@pytest.fixture
def mirror(visdrone, monkeypatch):
    for split in SPLITS:
        shutil.make_archive(visdrone / split, "zip", visdrone, split)
    monkeypatch.setattr(download, "IMAGE_COUNTS", dict.fromkeys(SPLITS, 2))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=visdrone)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def pipeline(tmp_path, monkeypatch, capsys):
    tiny = "base: paper, size: 64, batch: 2, steps: 2, denoising: 4, backbone_width: 16, width: 64"
    (tmp_path / "tiny.yaml").write_text(f"{{{tiny}}}")
    monkeypatch.syspath_prepend(PIPELINES)

    def run(name, *arguments):
        arguments = "--out", tmp_path / "out", "--recipe", tmp_path / "tiny.yaml", *arguments
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(PIPELINES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_reproduce_goes_from_download_to_submission_and_resumes(
    pipeline, mirror, visdrone, tmp_path, cli
):
    assert pipeline("reproduce.py", "--mirror", mirror, "--stop-at", 1) == ""
    printed = pipeline("reproduce.py", "--mirror", mirror)
    assert "visdrone protocol" in printed and "pedestrian" in printed and "29.7" in printed
    assert (tmp_path / "out/coco/report.html").is_file()

    with zipfile.ZipFile(tmp_path / "out/submission-test-dev.zip") as submission:
        assert sorted(submission.namelist()) == ["0.txt", "1.txt"]
        submission.extractall(tmp_path / "results")

    # After two steps the model finds no real object, so its own detections stand in for the labels.
    detector, folder = Detector.load(tmp_path / "out/mcg", device="cpu"), visdrone / SPLITS[2]
    images = sorted(folder.glob("images/*.jpg"))
    for image, found in zip(images, detector.candidates(images), strict=True):
        objects = zip(found.xyxy[:20].tolist(), found.labels.tolist(), strict=False)
        write_annotations(folder / "annotations" / f"{image.stem}.txt", objects)
    scoring = "eval", "--data", visdrone, "--split", "test-dev", "--json"
    ways = ("--results", tmp_path / "results"), ("--weights", tmp_path / "out/mcg")
    from_zip, direct = (json.loads(cli(*scoring, *way)[1])["AR100"] for way in ways)
    assert direct > 50 and from_zip == pytest.approx(direct, abs=5)


def test_ablation_prints_the_three_tables(pipeline, visdrone, tmp_path):
    tables = pipeline("ablation.py", "--data", visdrone).split("Table ")[1:]
    assert [table.count("pedestrian") for table in tables] == [10, 10, 3]
    records = json.loads((tmp_path / "out/tables.json").read_text())
    assert "41.97" in tables[2] and f"{records['r50']['paper_params'] / 1e6:.2f}" in tables[2]
    assert len(records) == 11 and all(record["fps"] > 0 for record in records.values())


def test_ingredients_changes_one_setting_in_each_run(pipeline, visdrone, tmp_path):
    printed = pipeline("ingredients.py", "--data", visdrone, "--only", "recipe", "relative-l1")
    assert [line.split()[:2] for line in printed.splitlines()] == [
        ["recipe", "AP"],
        ["relative-l1", "AP"],
    ]
    plain, changed = (Run(tmp_path / "out" / name) for name in ("recipe", "relative-l1"))
    assert changed.history[0]["relative_l1"] > 0 and "relative_l1" not in plain.history[0]
    assert changed.recipe | {"loss": plain.recipe["loss"]} == plain.recipe
