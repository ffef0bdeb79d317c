"""Loose files given to `mcg train`, which packs them into the run's folder."""

import json
import shutil

import pytest
from PIL import Image

from mcg import Detector
from mcg.data.dataset import open_dataset
from mcg.images.decode import image_size


def write_yolo(folder, count, size=(64, 48)):
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for i in range(count):
        Image.new("RGB", size, (9 * i, 0, 0)).save(folder / f"images/{i}.jpg")
        (folder / f"labels/{i}.txt").write_text("0 0.5 0.5 0.25 0.5\n")


@pytest.mark.parametrize("folder", ["flight", "train"])
def test_eval_scores_only_what_training_held_out(cli, run, tmp_path, folder):
    run.data = tmp_path / folder
    write_yolo(run.data, 20)
    assert cli("train", *run.arguments("--steps", 1))[0] == 0
    (link := tmp_path / "link.safetensors").symlink_to(run.out / "best.safetensors")
    copy = shutil.copytree(run.data, tmp_path / "moved" / folder)
    scores = json.loads(
        cli("eval", "--data", copy, "--weights", link, "--split", "valid", "--json")[1]
    )
    assert (scores["split"], scores["images"]) == ("val", 2)
    compared = json.loads(cli("compare", "--data", run.data, run.out, "--json")[1])
    assert compared["detectors"][0]["images"] == 2

    (run.data / "labels/0.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    alone = shutil.copy(link, tmp_path / "alone.safetensors")
    scores = json.loads(cli("eval", "--data", run.data, "--weights", alone, "--json")[1])
    assert (scores["images"], scores["trained_on_skipped"]) == (2, 18)
    whole = "--split", "train" if folder == "train" else "all", "--json"
    assert (
        json.loads(cli("eval", "--data", run.data, "--weights", run.out, *whole)[1])["images"] == 20
    )


def test_the_weights_know_the_usual_image(cli, run, tmp_path):
    run.data = tmp_path / "sizes"
    write_yolo(run.data / "train", 5)
    write_yolo(run.data / "val", 1)
    Image.new("RGB", (50, 300)).save(run.data / "train/images/0.jpg")
    assert cli("train", *run.arguments("--steps", 1))[0] == 0
    assert Detector.load(run.out).tiling.above == 80  # one long image changes nothing


def test_a_run_does_not_go_on_with_another_hold_out(cli, run, tmp_path):
    run.data = tmp_path / "flight"
    write_yolo(run.data, 20)
    assert cli("train", *run.arguments("--stop-at", 1))[0] == 0
    shutil.rmtree(run.out / "shards")
    status, _, error = cli("train", *run.arguments())
    assert status == 2 and "which images were held out" in error


@pytest.mark.parametrize(("options", "stored"), [([], (3072, 1536)), (["--native"], (4000, 2000))])
def test_large_stills_are_reduced_only_where_that_shows_as_much(
    cli, run, tmp_path, options, stored
):
    run.data = tmp_path / "stills"
    for split in ("train", "val"):
        write_yolo(run.data / split, 1, (4000, 2000))
    assert cli("train", *run.arguments("--stop-at", 1))[0] == 0
    shutil.rmtree(run.out / "checkpoints")  # as if it had failed before its first save
    assert cli("train", *run.arguments("--stop-at", 1, *options))[0] == 0
    train, val = (split[0] for split in open_dataset(run.out / "shards").splits.values())
    assert (image_size(train.image), image_size(val.image)) == (stored, (4000, 2000))
    assert train.xyxy.tolist() == [[1500, 500, 2500, 1500]]
