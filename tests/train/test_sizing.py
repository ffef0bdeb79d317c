import json
from dataclasses import asdict

import pytest

from mcg.model.weights import Weights
from mcg.train.begun import continued
from mcg.train.recipe import load_recipe
from mcg.train.sizing import Survey, choose

VIDEO = Survey(aspect=16 / 9, side=1440, stored_side=1440, object_side=0.025, crowd=140)


@pytest.mark.parametrize(
    ("changes", "size", "queries", "native"),
    [
        ({}, "608x1056", 300, False),  # 20 px across
        ({"object_side": 0.2}, "480x864", 300, False),  # the area of 640
        ({"object_side": 0.01, "crowd": 290}, "704x1280", 600, False),  # the device's limit
        ({"aspect": 1.25, "side": 572, "stored_side": 572}, "512x640", 300, False),
        ({"aspect": 9 / 16}, "1056x608", 300, False),
        ({"side": 4900, "stored_side": 4900, "object_side": 0.004, "crowd": 900}, "640", 300, True),
        ({"side": 4900, "stored_side": 640, "object_side": 0.004}, "480x864", 300, False),
    ],
)
def test_the_size_follows_the_objects(changes, size, queries, native):
    recipe, why = choose(load_recipe(), VIDEO._replace(**changes), 960, "the limit")
    assert (recipe.size, recipe.queries, recipe.augmentation.native) == (size, queries, native)
    assert size in why


def test_given_queries_are_kept():
    assert choose(load_recipe(queries=77), VIDEO, 960, "")[0].queries == 77


def test_a_run_keeps_the_size_that_it_chose(cli, run, monkeypatch):
    command = "train", "--data", run.data, "--out", run.out, "--model", "mcg-nano", "--batch", 2
    monkeypatch.setattr("mcg.train.sizing.LARGEST", {"cpu": 64})
    status, *said = cli(*command, "--steps", 2, "--stop-at", 1, "--device", "cpu")
    assert status == 0 and "Chose size 64" in "".join(said)
    monkeypatch.setattr("mcg.train.sizing.LARGEST", {"cpu": 128})
    assert cli(*command, "--steps", 2, "--device", "cpu")[0] == 0
    assert str(Weights.load(run.out).size) == "64"


def test_an_earlier_releases_run_keeps_its_augmentation_on_every_resume():
    stored = {"model": "mcg", "size": "640", "queries": None, "batch": 16}
    stored["augmentation"] = {"mosaic": 0.0, "mixup": 0.0}
    for _ in range(2):
        recipe = continued(load_recipe(), stored)
        assert (recipe.size, recipe.queries) == ("640", None)
        assert recipe.augmentation == load_recipe("paper").augmentation
        assert not recipe.loss.skip_ignored and load_recipe().loss.skip_ignored
        stored = json.loads(json.dumps(asdict(recipe)))
