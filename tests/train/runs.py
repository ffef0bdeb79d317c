"""Tiny runs of `mcg train`, and what they leave behind."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from mcg.data.scenes import write_scenes
from mcg.data.shards.pack import pack
from mcg.train.checkpoints import Checkpoints, load_checkpoint
from mcg.train.log import read_log
from tests.train.ranks import start_training

needs_deepspeed = pytest.mark.skipif(not find_spec("deepspeed"), reason="no deepspeed extra")

STEPS = 6
RECIPE = f"""
model: mcg-nano
size: 64
queries: 20
batch: 4
steps: {STEPS}
precision: float32
denoising: 8
"""


def write_tiny_data(folder):
    """Loose scenes in `raw`; the same in `shards`, of 7 and 4 images, with 5 for validation."""
    write_scenes(folder / "raw", {"train": 11, "val": 5})
    with patch("mcg.data.shards.writer.SHARD_SAMPLES", 7):
        pack(folder / "raw", folder / "shards")
    (folder / "recipe.yaml").write_text(RECIPE)
    return folder


@dataclass
class Run:
    data: Path | str
    out: Path
    recipe: Path

    def arguments(self, *options):
        usual = "--data", self.data, "--out", self.out, "--recipe", self.recipe, "--device", "cpu"
        return [str(argument) for argument in (*usual, "--log-every", 1, *options)]

    def start(self, *options, **how):
        return start_training(self.arguments(*options), **how)

    def train(self, *options, **how):
        return self.start(*options, **how).wait()

    @property
    def checkpoints(self):
        return Checkpoints(self.out / "checkpoints").newest_first()

    @property
    def step(self):
        return load_checkpoint(self.checkpoints[0])[1].step

    @property
    def state(self):
        return load_checkpoint(self.checkpoints[0])[0]

    def logged(self, name):
        return [(record["step"], record[name]) for record in read_log(self.out) if name in record]

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.out.rglob("*") if path.is_file()}

    def assert_same_as(self, other):
        """Weights, their average, the optimiser and every step's loss, bit for bit."""
        torch.testing.assert_close(self.state, other.state, rtol=0, atol=0)
        for name in ("loss", "rate", "AP"):
            assert self.logged(name) == other.logged(name)
        assert not list(self.out.rglob("*.partial"))
