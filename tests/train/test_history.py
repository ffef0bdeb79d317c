"""Weights know their training images, classes and pixel rule, wherever they go."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import mcg
from mcg.data.dataset import open_dataset
from mcg.data.relabel import Relabel
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from mcg.model.weights import Weights
from tests.data.writers import write, write_image


def flight(root, name, count):
    for at in range(count):
        write_image(root / f"images/{name}_{at}.jpg")
        write(root / f"labels/{name}_{at}.txt", f"{at % 3} 0.5 0.5 0.25 0.5")
    write(root / "classes.txt", "car\nvan\nbus")
    return root


@pytest.fixture
def fit(tiny_data, tmp_path):
    def run(data, out, steps=1, **more):
        recipe = tiny_data / "recipe.yaml"
        mcg.fit(data, tmp_path / out, recipe=recipe, steps=steps, device="cpu", **more)
        return tmp_path / out

    return run


def test_through_shards_and_ancestors(fit, cli, tmp_path):
    data = flight(tmp_path / "data", "m", 20)
    first = fit(pack(data, tmp_path / "shards", max_side=48).path, "first")
    alone = shutil.copy(first / "best.safetensors", tmp_path / "alone.safetensors")
    held = len(open_dataset(tmp_path / "shards").split("val"))
    assert mcg.evaluate(data, alone).scores.images == held < 5
    everything = mcg.evaluate(data, mcg.Detector.load(alone), include_trained=True).to_json()
    assert (everything["images"], everything["trained_on_scored"]) == (20, 20 - held)
    stats = json.loads(cli("stats", data, "--weights", alone, "--json")[1])
    assert stats["splits"]["all"]["problems"]["known_image"]["count"] == 20 - held

    # As weights from 0.2.0 are: only their run says what they trained on.
    replace(Weights.load(first), trained_on=None, held_out=None).save(first / "best.safetensors")
    assert mcg.evaluate(data, first).scores.images == held

    new = flight(tmp_path / "new", "a", 10)
    second = fit(new, "second", init=alone)
    flight(data, "a", 10)
    held += len(open_dataset(second / "shards").split("val"))
    assert mcg.evaluate(data, second).scores.images == held
    assert [one.scores.images for one in mcg.compare(data, [alone, second])] == [held, held]
    third = fit(data, "third", init=second)
    assert json.loads((third / "scores.json").read_text())["images"] == held


def test_a_val_that_was_all_trained_on_gives_no_score(fit, tmp_path):
    flight(tmp_path / "data/train", "a", 4)
    flight(tmp_path / "data/val", "a", 2)
    run = fit(shards := pack(tmp_path / "data", tmp_path / "shards").path, "run")
    assert json.loads((run / "scores.json").read_text())["AP"] is None
    with pytest.raises(UserError, match=r"all 2 images .* --include-trained"):
        mcg.evaluate(shards, run)


def test_classes_in_training_and_on_other_data(fit, tmp_path):
    data = flight(tmp_path / "data", "a", 20)
    run = fit(data, "run", classes="car=vehicle,van=vehicle")
    assert mcg.Detector.load(run).classes.names == ("vehicle",)
    assert mcg.evaluate(data, run, include_trained=True).scores.objects == 14
    with pytest.raises(UserError, match="differs from this command"):
        fit(data, "run", classes="car")

    write((other := flight(tmp_path / "other", "b", 3)) / "classes.txt", "auto\nlorry\nbike")
    scores = mcg.evaluate(other, run, classes="auto=vehicle").scores
    assert [(one.name, one.objects) for one in scores.per_class] == [("vehicle", 1)]


def test_prediction_sees_deep_pixels_as_training_did(fit, tmp_path):
    for at in range(6):
        values = np.full((64, 64), 3300 + 20 * at, np.uint16)
        values[16:48, 24:40] += 200
        write(tmp_path / f"data/labels/{at}.txt", "0 0.5 0.5 0.25 0.5")
        (tmp_path / "data/images").mkdir(exist_ok=True)
        Image.fromarray(values).save(file := tmp_path / f"data/images/{at}.png")
    detector = mcg.Detector.load(fit(tmp_path / "data", "run"))
    assert (detector.pixel_rule.low, detector.pixel_rule.high) == (3300, 3600)
    for image in (file, values):
        (frame,) = detector.read([image])
        assert frame.pixels.unique().tolist() == [85, 255]  # 3,400 and 3,600


def test_an_earlier_run_goes_on_with_the_classes_that_it_had(fit, tmp_path, monkeypatch):
    data = flight(tmp_path / "data", "a", 12)
    write(data / "classes.txt", "car\nDontCare\nbus")
    with monkeypatch.context() as earlier:  # 0.2.0 took every listed name for a class
        earlier.setattr(Relabel, "standard", Relabel.keeping)
        run = fit(data, "run")
    record = json.loads((run / "run.json").read_text())
    del record["reader"]
    (run / "run.json").write_text(json.dumps(record))
    assert Weights.load(fit(data, "run", steps=2)).class_names == ("car", "DontCare", "bus")
    assert open_dataset(run / "shards").classes.names == ("car", "bus")
