"""`mcg train` as a whole on a GPU, from JPEG shards of real images. The floors are an H100's."""

from statistics import median

import pytest
import torch

from mcg.data.dataset import open_dataset
from mcg.model.weights import Weights
from mcg.train.distributed.world import World
from mcg.train.job import train
from mcg.train.log import read_log
from mcg.train.options import Options
from mcg.train.recipe import load_recipe
from mcg.train.validation import validate
from tests.benchmarks.conftest import seconds

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("batch", "floor"), [(16, 380), (4, 250)])
def test_images_per_second_and_memory(benchmark, mini, tmp_path, batch, floor):
    torch.cuda.reset_peak_memory_stats()
    # Mixing has its full strength from the first step, as in most of a real run.
    recipe = load_recipe(size=640, batch=batch, steps=200, augmentation={"ramp": (0, 0)})
    options = Options(validations=1)
    benchmark.pedantic(train, (mini, tmp_path, recipe, options))
    speed = median(line["images_per_second"] for line in read_log(tmp_path) if "loss" in line)
    gibibytes = torch.cuda.max_memory_allocated() / 2**30
    benchmark.extra_info.update(images_per_second=speed, gibibytes=gibibytes, source="JPEG shards")
    assert speed >= floor and gibibytes <= 6.5, f"{speed:.0f} images/s in {gibibytes:.1f} GiB"


@pytest.mark.parametrize(("minutes", "floor"), [(0.75, 12.4), (5, 21)])
def test_accuracy_for_the_time_and_validation_speed(benchmark, mini, tmp_path, minutes, floor):
    benchmark.pedantic(train, (mini, tmp_path, load_recipe(size=640, minutes=minutes)))
    images = open_dataset(mini).split("train")[:548]
    weights, world = Weights.load(tmp_path), World(torch.device("cuda", 0))
    ap, scoring = read_log(tmp_path)[-1]["AP"], seconds(lambda: validate(weights, images, world))
    benchmark.extra_info.update(ap=ap, validation_seconds=scoring)
    assert ap >= floor and scoring < 3, f"{ap:.1f} AP; 548 images scored in {scoring:.1f} s"
