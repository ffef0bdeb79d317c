"""No image is on both sides of a hold-out, whatever it is called and whoever trained on it."""

import json
import random
import shutil

import numpy as np
import pytest
from PIL import Image

from mcg.data.dataset import open_dataset
from mcg.data.fingerprints import History, fingerprints
from mcg.data.shards.pack import pack
from tests.data.writers import write, write_image


def frame(root, name, content):
    (file := root / f"images/{name}.png").parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), (content % 256, content // 256, 0)).save(file)
    write(root / f"labels/{name}.txt", "0 .5 .5 .5 .5")


def sides(dataset):
    """By the files' own bytes, not by the fingerprints under test."""
    return ({sample.image for sample in dataset.split(name)} for name in ("train", "val"))


@pytest.mark.parametrize("seed", range(8))
def test_hold_outs_avoid_copies_and_what_earlier_runs_trained_on(tmp_path, seed):
    rng, root, history, count = random.Random(seed), tmp_path / "data", History(), 0
    trained, held = set(), set()
    for generation in range(3):
        first = count
        for flight in rng.sample(range(1000), rng.randint(2, 4)):
            for at in range(rng.randint(3, 12)):
                copy = count and rng.random() < 0.15
                frame(root, f"{flight}g{generation}_{at}", rng.randrange(count) if copy else count)
                count += not copy
        shards = pack(root, tmp_path / str(generation), history=history)
        train, val = sides(shards)
        trained |= train
        assert not val & trained and val > held
        assert len(val - held) < (count - first) / 2  # new flights are mostly for training
        assert sum(map(len, shards.splits.values())) == len(open_dataset(root).split("all"))
        held, (ours, theirs) = val, map(fingerprints, shards.splits.values())
        history = History(np.union1d(history.trained, ours), theirs)


@pytest.mark.parametrize("seed", range(8))
def test_a_sequence_is_never_cut(tmp_path, seed):
    rng = random.Random(seed)
    for sequence in range(count := 1 + seed % 4):
        folder, length = tmp_path / f"data/train/{sequence}", rng.randint(2, 30)
        write(folder / "gt/gt.txt", "".join(f"{at + 1},1,1,1,4,4,1,1,1\n" for at in range(length)))
        for at in range(length):
            write_image(folder / f"img1/s{sequence}_{at + 1}.png", (8, 8))
    splits = pack(tmp_path / "data", tmp_path / "shards").splits.values()
    found = [{sample.name.rpartition("/")[2][:2] for sample in split} for split in splits]
    assert sum(map(len, found)) == count and len(found) == min(count, 2)


@pytest.mark.parametrize("val", ["images", "images/b"])
def test_a_val_inside_train_is_counted_and_set_apart(tmp_path, cli, val):
    for at in range(20):
        frame(tmp_path / "data", f"{'ab'[at >= 16]}/{at}", at)
    root = write(tmp_path / "data/data.yaml", f"train: images\nval: {val}\nnames: [car]").parent
    stats = json.loads(cli("stats", root, "--json")[1])["splits"]["val"]
    assert (
        stats["images_also_in_train"]
        == stats["problems"]["training_image"]["count"]
        == stats["images"]
    )
    train, held = sides(pack(root, tmp_path / "shards"))
    assert (len(train), len(held), train & held) == (
        (18, 2, set()) if val == "images" else (16, 4, set())
    )


def test_a_fingerprint_outlasts_names_metadata_and_reduction(tmp_path):
    for at in range(2):
        write_image(tmp_path / f"a/val/{at}.jpg")
        write(tmp_path / f"a/val/{at}.txt", "0 .5 .5 .5 .5")
    other = shutil.copytree(tmp_path / "a/val", tmp_path / "b/val")
    content = (other / "0.jpg").read_bytes()
    (other / "0.jpg").write_bytes(content[:2] + b"\xff\xfe\x00\x07notes" + content[2:])
    datasets = (
        open_dataset(tmp_path / "a"),
        open_dataset(other),
        pack(other, tmp_path / "s", max_side=32),
    )
    first, *rest = (fingerprints(dataset.split("val")).tolist() for dataset in datasets)
    assert rest == [first, first] and first[0] != first[1]
