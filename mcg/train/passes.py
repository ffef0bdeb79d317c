"""The size of the batch, and how a rank's part is cut into passes whose gradients accumulate."""

import math
from dataclasses import dataclass

from mcg.data.batches import Batch
from mcg.data.dataset import Dataset
from mcg.errors import UserError
from mcg.geometry.size import STRIDE, Size
from mcg.runtime.console import notice
from mcg.train.distributed.sync_norm import SYNC_BELOW
from mcg.train.distributed.world import World
from mcg.train.recipe import Recipe

# Beyond either, a run of a given number of epochs is left with few updates.
LARGE_BATCH = 128
FEW_STEPS = 50  # in an epoch


def default_batch(device_type: str, ranks: int, images: int) -> int:
    """The batch over all ranks, for a training set of `images`.

    Each rank takes what it would alone, until the batch gets large. Then it takes fewer, but enough
    for batch norm to work without the other ranks.
    """
    alone = 4 if device_type == "cpu" else 16  # a larger batch makes a CPU no faster
    if ranks == 1:
        return alone
    large = min(LARGE_BATCH, images // FEW_STEPS)
    return ranks * max(SYNC_BELOW, min(alone, large // ranks))


def batched(recipe: Recipe, dataset: Dataset, world: World) -> Recipe:
    """`recipe` as it is if it was given a batch. Otherwise with one, and a notice that says so."""
    if recipe.batch_given:
        return recipe
    images = len(dataset.splits.get("train") or next(iter(dataset.splits.values())))
    batch = default_batch(world.device.type, world.size, images)
    if world.size > 1:
        notice(
            f"Chose batch {batch}, which is {batch // world.size} images for each of {world.size} "
            "ranks. The learning rate follows it, and a resumed run keeps it. --batch changes that."
        )
    return recipe.changed({"batch": batch})


@dataclass(frozen=True)
class Passes:
    """All ranks make equally many, even those with an image less, since passes communicate."""

    most: int  # images in a pass, on any rank
    fewest: int
    short_by: int  # this rank's share, against the largest

    @staticmethod
    def plan(recipe: Recipe, world: World, micro_batch: int | None) -> "Passes":
        smallest, largest = recipe.batch // world.size, math.ceil(recipe.batch / world.size)
        count = math.ceil(largest / (micro_batch or largest))
        fewest = smallest // count
        if fewest == 0:
            raise UserError(
                f"--batch {recipe.batch} leaves one of the {world.size} ranks a pass without an "
                f"image. Give a multiple of {world.size}."
            )
        if fewest == 1 and recipe.input_size == Size(STRIDE, STRIDE):
            raise UserError(f"batch norm cannot train on one image of size {STRIDE}. Raise --size.")
        short_by = largest - len(world.share(recipe.batch))
        return Passes(math.ceil(largest / count), fewest, short_by)

    def split(self, batch: Batch) -> list[Batch]:
        count = math.ceil((len(batch.pixels) + self.short_by) / self.most)
        parts = zip(*(tensor.tensor_split(count) for tensor in batch), strict=True)
        return [Batch(*part) for part in parts]
