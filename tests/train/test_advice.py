import pytest

from mcg.data.dataset import open_dataset
from mcg.data.shards.pack import pack
from mcg.model.weights import Weights
from mcg.train.advice import advice
from mcg.train.recipe import load_recipe


def said(data, queries=300, **settings):
    split = open_dataset(data).split("train")
    return " ".join(advice(split, load_recipe(**settings), queries))


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"size": 32}, "too small to learn"), ({"size": 128, "queries": 3}, "--queries raises")],
)
def test_settings_that_cannot_work_are_named(tiny_data, settings, words):
    assert words in said(tiny_data / "shards", **settings)


def test_settings_that_suit_the_data_get_no_advice(tiny_data):
    assert said(tiny_data / "shards") == ""
    assert said(tiny_data / "shards", size=32, augmentation={"native": True}) == ""


def test_reduced_shards_are_named_only_where_the_run_wants_more(tiny_data, tmp_path):
    pack(tiny_data / "raw", tmp_path / "small", max_side=96)
    assert said(tmp_path / "small", size=96) == ""
    assert "the originals" in said(tmp_path / "small", size=128)
    assert "the originals" in said(tmp_path / "small", size=64, augmentation={"native": True})


def test_the_advised_option_trains_on_crops(cli, run):
    assert cli("train", *run.arguments("--native", "--steps", 1))[0] == 0
    assert Weights.load(run.out).native
