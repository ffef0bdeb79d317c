"""Chooses the input size, native crops and the number of queries from the data and the device."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from mcg.data.dataset import Dataset
from mcg.data.split import Split
from mcg.geometry.size import STRIDE, Size
from mcg.model.rtdetr import RTDETR
from mcg.runtime.console import notice
from mcg.train.memory import device_memory, images_that_fit
from mcg.train.recipe import AUTO, Recipe

WANTED = 20  # pixels across the median object, beyond which a larger input gains little
TOO_SMALL = 6  # pixels across it, below which crops are better than whole images
# Each of these four is the side of a square with the input's area.
USUAL, SMALLEST = 640, 256
LARGEST = {"cpu": 480, "cuda": 960}
PASS = 8  # images that must fit in memory at once, for batch norm's statistics
QUERIES_PER_OBJECT, QUERY_STEP, MOST_QUERIES = 2, 50, 900


class Survey(NamedTuple):
    """Of a sample of the training images. A side is the square root of an area."""

    aspect: float  # the median width over height
    side: float  # the median, of the original images
    stored_side: float  # the same, of the stored copies
    object_side: float  # the median, as a fraction of its image's side
    crowd: float  # objects in an image, at the 95th percentile

    @staticmethod
    def of(split: Split) -> "Survey":
        shapes, stored, objects, counts = [], [], [], []
        for sample, stored_size in split.previews:
            shapes.append((sample.width, sample.height))
            stored.append(math.prod(stored_size))
            areas = (sample.xyxy[:, 2:] - sample.xyxy[:, :2]).prod(1)
            objects += np.sqrt(areas / (sample.width * sample.height)).tolist()
            counts.append(len(areas))
        widths, heights = np.array(shapes).T
        typical = [
            widths / heights,
            np.sqrt(widths * heights),
            np.sqrt(stored),
            objects or [1],
        ]
        medians = [float(np.quantile(values, 0.5, method="nearest")) for values in typical]
        return Survey(*[*medians, float(np.quantile(counts, 0.95))])


def sized(recipe: Recipe, dataset: Dataset, device: torch.device) -> Recipe:
    """`recipe` as it is if it has a size. Otherwise with one, and a notice that says why."""
    if recipe.size != AUTO:
        return recipe
    split = dataset.splits.get("train") or next(iter(dataset.splits.values()))
    if not len(split):  # training says what is missing
        return replace(recipe, size=str(USUAL))
    survey = Survey.of(split)
    largest, limit = float(LARGEST[device.type]), "the most that suits this device"
    if (fitting := _side_that_fits(recipe, device, round(largest))) < largest:
        largest, limit = fitting, "the most that fits in memory"
    recipe, why = choose(recipe, survey, largest, limit)
    notice(f"{why} --size and --queries change that.")
    return recipe


def choose(recipe: Recipe, survey: Survey, largest: float, limit: str) -> tuple[Recipe, str]:
    """`largest` is the longest side that the device allows, and `limit` says why."""
    side, reason = min(
        (max(USUAL, WANTED / survey.object_side), "enough for these objects"),
        (max(SMALLEST, survey.stored_side), "all the detail that the images have"),
        (largest, limit),
    )
    across, crowd = survey.object_side * side, survey.crowd
    native = recipe.augmentation.native or (across < TOO_SMALL and survey.stored_side > 1.5 * side)
    if native:
        size = _size(min(USUAL, largest), 1)
        how = (
            f"Chose crops of {size} at the images' own resolution, where the median object is "
            f"{survey.object_side * survey.side:.0f} px across and not {across:.1f}"
        )
        crowd *= min(1, 4 * size.height * size.width / survey.side**2)  # objects come in clusters
    else:
        size = _size(side, survey.aspect)
        how = f"Chose size {size}, {reason}: the median object is {across:.0f} px across"
    needed = QUERY_STEP * math.ceil(QUERIES_PER_OBJECT * crowd / QUERY_STEP)
    queries = recipe.queries or max(recipe.model_config_for(1).queries, min(needed, MOST_QUERIES))
    changes = {"size": str(size), "queries": queries, "augmentation": {"native": native}}
    why = f"{how}. With {crowd:.0f} objects in a crowded input, there are {queries} queries."
    return recipe.changed(changes), why


def _size(side: float, aspect: float) -> Size:
    stretch = math.sqrt(min(max(aspect, 1 / 8), 8))
    return Size(*(STRIDE * max(2, round(n / STRIDE)) for n in (side / stretch, side * stretch)))


def _side_that_fits(recipe: Recipe, device: torch.device, side: int) -> float:
    wanted = min(PASS, recipe.batch)
    with torch.random.fork_rng([]):
        model = RTDETR(recipe.model_config_for(1))
    mixed = recipe.precision == "mixed"
    fit = images_that_fit(model, Size(side, side), wanted, mixed, device_memory(device))
    return side * math.sqrt(fit / wanted)
