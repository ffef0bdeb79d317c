"""How a rank's share of the batch is cut into forward passes, whose gradients accumulate."""

import math
from dataclasses import dataclass

from mcg.data.batches import Batch
from mcg.errors import UserError
from mcg.geometry.size import STRIDE, Size
from mcg.train.distributed.sync_norm import SYNC_BELOW
from mcg.train.distributed.world import World
from mcg.train.recipe import Recipe

LARGE_BATCH = 128  # beyond it, a run of a given number of epochs is left with few updates


def default_batch(ranks: int, each: int = 16) -> int:
    """The batch over all ranks, if one device alone would take `each` images.

    Every rank takes as many, up to a large batch. Then they take fewer, but enough for batch norm
    to work without the other ranks.
    """
    return ranks * min(each, max(SYNC_BELOW, LARGE_BATCH // ranks))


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
