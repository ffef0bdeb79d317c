"""What a run's settings will cost on its data, said before it starts."""

from collections.abc import Iterator

import numpy as np

from mcg.data.split import Split
from mcg.train.recipe import Recipe

TINY = 4  # pixels: the stride of the finest map


def advice(split: Split, recipe: Recipe, queries: int) -> Iterator[str]:
    if split.most_objects > queries:
        yield (
            f"The most crowded image has {split.most_objects} objects, of which {queries} "
            "queries can find only as many. --queries raises that ceiling."
        )
    size, sides, enlarged = recipe.input_size, [], False
    for sample, stored_size in split.previews:
        original = np.array([sample.width, sample.height])
        shown = original if recipe.augmentation.native else np.array([size.width, size.height])
        areas = ((sample.xyxy[:, 2:] - sample.xyxy[:, :2]) * shown / original).prod(1)
        sides += np.sqrt(areas).tolist()
        enlarged |= max(stored_size) < min(original.max(), shown.max())
    if enlarged:
        yield "These shards hold copies smaller than this run could use. Train from the originals."
    if sides and not recipe.augmentation.native and (median := np.median(sides)) < TINY:
        yield (
            f"At {size}, the median object is {median:.1f} px across, which is too small to learn. "
            "Raise --size, or give --native to train on crops at the images' own resolution."
        )
