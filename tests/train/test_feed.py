"""What a rank is fed, and what it says when it has to wait."""

import json
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from mcg.data.dataset import open_dataset
from mcg.data.loading.order import SampleOrder
from mcg.errors import UserError
from mcg.train import checkpoints, waits
from mcg.train.distributed.world import World
from mcg.train.feed import feed
from mcg.train.recipe import load_recipe
from mcg.train.run_folder import RunFolder

CPU = torch.device("cpu")


def pixels(split, recipe, world, first, steps, **how):
    with closing(feed(split, recipe, world, 0, first, lambda _: 0, **how)) as batches:
        return torch.stack([batch.pixels for batch in islice(batches, steps)])


@pytest.mark.parametrize("batch", [3, 4, 16])
def test_mixed_batches_are_the_same_on_any_ranks_and_after_resuming(tiny_data, batch):
    split = open_dataset(tiny_data / "shards").split("train")
    recipe = load_recipe(size=64, batch=batch, augmentation={"ramp": (0, 0)})
    whole = pixels(split, recipe, World(CPU), 0, 6)
    shares = [pixels(split, recipe, World(CPU, rank, 3), 3, 3) for rank in range(3)]
    assert torch.equal(torch.cat(shares, 1), whole[3:])


def test_a_run_from_an_earlier_release_keeps_its_order(tiny_data, tmp_path, monkeypatch):
    header = asdict(checkpoints.Progress(step=2))
    del header["streamed"]
    checkpoints.FORMAT.write(tmp_path / "old", {}, header)
    streamed = checkpoints.load_checkpoint(tmp_path / "old")[1].streamed
    split, asked = open_dataset(tiny_data / "shards").split("train"), []
    read = split.read
    monkeypatch.setattr(split, "read", lambda at, problems: asked.append(at) or read(at, problems))
    recipe = load_recipe(size=64, batch=4, augmentation={"mosaic": 0, "mixup": 0, "rare": 0})
    pixels(split, recipe, World(CPU), 2, 2, streamed=streamed)
    assert asked == [SampleOrder([7, 4], 0)[position] for position in range(8, 16)]


@pytest.mark.parametrize(
    ("reading", "decoding", "words"),
    [(0, 0.01, None), (0.1, 0, "give --cache"), (0.01, 0.1, "give --workers 7")],
)
def test_a_run_that_waits_says_so_once(monkeypatch, capsys, reading, decoding, words):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(waits, "time", clock)
    monkeypatch.setattr(waits.os, "sched_getaffinity", lambda _: range(8))

    def taking(seconds, items):
        for item in items:
            clock.now += seconds
            yield item

    watch = waits.Waits(2, CPU)
    batches = watch.loading(taking(decoding, watch.reading(taking(reading, range(500)))))
    assert list(taking(0.1, batches)) == list(range(500))
    said = capsys.readouterr().err.splitlines()
    assert [words in line for line in said] == [True] * bool(words)


@pytest.mark.parametrize(("version", "words"), [(2, "newer mcg"), ("1", "damaged")])
def test_a_run_of_another_format_is_refused(tmp_path, version, words):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": version, "recipe": {}}))
    with pytest.raises(UserError, match=rf"run\.json: .*{words}"), RunFolder(tmp_path).locked():
        pass
