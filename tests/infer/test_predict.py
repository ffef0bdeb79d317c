import json

import numpy as np
import pytest
from PIL import Image

import mcg
from mcg import Detector
from mcg.data.dataset import open_dataset
from mcg.data.scenes import write_scenes


@pytest.fixture
def photos(tmp_path, photo):
    for name in ("a.b.jpg", "a.b.png", "deep/a b.JPG"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(tmp_path / "photos" / name)
    return tmp_path / "photos"


def files(folder):
    """Apart from the counts, which every run writes."""
    names = {str(file.relative_to(folder)) for file in folder.rglob("[!.]*.*")}
    return sorted(names - {"counts.csv", "totals.csv"})


def test_results_and_pictures_for_a_folder(cli, weights, photos, tmp_path):
    assert cli("predict", weights, photos, "--out", tmp_path / "out")[0] == 0
    names = ["a.b.jpg", "a.b.png", "deep/a b"]
    assert files(tmp_path / "out") == [f"{n}.txt" for n in names] + [
        f"pictures/{n}.jpg" for n in names
    ]
    rows, found = (
        np.loadtxt(tmp_path / "out/a.b.png.txt", delimiter=","),
        Detector.load(weights)(photos / "a.b.png"),
    )
    np.testing.assert_allclose(rows[:, :2] + rows[:, 2:4], found.xyxy[:, 2:], atol=0.02)
    assert rows[:, 5].tolist() == [(3, 7, 90)[label] for label in found.labels]
    drawn, plain = (
        np.array(Image.open(p), int)
        for p in (tmp_path / "out/pictures/a.b.png.jpg", photos / "a.b.png")
    )
    assert (abs(drawn[:170, :300] - plain) > 60).mean() > 0.005


def test_a_glob_without_pictures(cli, weights, photos, tmp_path):
    options = "--out", tmp_path / "out", "--no-draw", "--format", "coco"
    assert cli("predict", weights, photos / "*.png", *options)[0] == 0
    assert files(tmp_path / "out") == ["results.json"]
    assert len(json.loads((tmp_path / "out/results.json").read_text())) == 60


def test_results_for_scoring_are_what_eval_scores(cli, weights, tmp_path):
    write_scenes(tmp_path / "scenes", {"val": 1})
    options = "--out", tmp_path / "out", "--threshold", 1, "--for-scoring"
    assert cli("predict", weights, tmp_path / "scenes/val", *options)[0] == 0
    (found,) = Detector.load(weights).candidates(open_dataset(tmp_path / "scenes").split("val"))
    rows = np.loadtxt(next(tmp_path.glob("out/*.txt")), delimiter=",")
    np.testing.assert_allclose(rows[:, [0, 1, 4]], found.to_numpy()[:, [0, 1, 4]], atol=1e-6)
    assert rows[:, 5].tolist() == [(3, 7, 90)[label] for label in found.labels]


def test_a_broken_file_is_named_and_the_rest_are_done(cli, weights, photos, tmp_path):
    (photos / "cut.jpg").write_bytes((photos / "a.b.jpg").read_bytes()[:2000])
    status, _, error = cli("predict", weights, photos, "--out", tmp_path / "out", "--no-draw")
    assert status == 2 and "cut.jpg: cannot be decoded" in error
    assert len(files(tmp_path / "out")) == 3


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent", [], "absent: no images"),
        ("broken.jpg", [], "broken.jpg: not a JPEG"),
        ("photos", ["--threshold", "50"], "--threshold 50"),
        ("photos", ["--device", "abacus"], "abacus"),
        ("photos", ["--format", "xml"], "xml"),
        ("photos", ["--tile", "5"], "tile 5"),
        ("photos", ["--track"], "needs a video"),
    ],
)
def test_bad_input_leaves_nothing(cli, weights, photos, tmp_path, source, options, message):
    (tmp_path / "broken.jpg").write_text("no picture")
    status, _, error = cli(
        "predict", weights, tmp_path / source, "--out", tmp_path / "out", *options
    )
    assert status == 2 and message in error
    assert sorted(file.name for file in tmp_path.iterdir()) == ["broken.jpg", "photos"]


def test_inputs_are_never_overwritten(cli, weights, photos):
    before = files(photos)
    status, _, error = cli("predict", weights, photos, "--out", photos)
    assert (status, files(photos)) == (2, before) and "already exists" in error


def test_eval_and_compare_take_weights_and_reduced_shards_score_in_original_pixels(
    cli, weights, tmp_path
):
    write_scenes(tmp_path / "scenes", {"train": 1, "val": 4})
    labels = tmp_path / "scenes/val/_annotations.coco.json"
    coco, detector = json.loads(labels.read_text()), Detector.load(weights, size=128)
    coco["annotations"] = []
    for image in coco["images"]:  # the model's own best boxes become the truth
        found = detector(labels.parent / image["file_name"])[:5]
        for (left, top, right, bottom), label in zip(
            found.xyxy.tolist(), found.labels.tolist(), strict=True
        ):
            box = {"bbox": [left, top, right - left, bottom - top], "category_id": label + 1}
            coco["annotations"].append(
                {"id": len(coco["annotations"]), "image_id": image["id"], **box}
            )
    labels.write_text(json.dumps(coco))
    data = "--data", tmp_path / "scenes", "--size", "128", "--json"
    assert json.loads(cli("eval", "--weights", weights, *data)[1])["AR100"] == 100
    compared = json.loads(cli("compare", weights, weights.parent, *data)[1])["detectors"]
    assert [one["AR100"] for one in compared] == [100, 100]

    cli("pack", tmp_path / "scenes", tmp_path / "small", "--max-side", "64")
    found = next(detector.candidates(open_dataset(tmp_path / "small").split("val")))
    assert 64 < found.xyxy.max() <= 128


def test_a_list_of_files_is_a_source(weights, photos, tmp_path):
    some = [photos / "a.b.png", str(photos / "deep/a b.JPG")]
    assert mcg.predict(weights, some, tmp_path / "out", draw=False).images == 2
    assert files(tmp_path / "out") == ["a.b.txt", "deep/a b.txt"]


def test_photos_that_cannot_be_counted_are_named(cli, weights, photos, tmp_path):
    for name in ("a.b.DNG", "phone.HEIC"):  # the first has its JPEG
        (photos / name).touch()
    status, _, error = cli("predict", weights, photos, "--out", tmp_path / "out", "--no-draw")
    assert status == 0 and "Skipping 1 image in an unsupported format" in error
    assert "phone.HEIC" in error
