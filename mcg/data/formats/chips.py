"""Rasters with vector labels, cut into square chips at one ground resolution."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from math import ceil, isqrt, log2
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mcg.data.formats.base import FoundDataset
from mcg.data.formats.rasters import Pair
from mcg.data.formats.vector import Features, read_features
from mcg.data.holdout import hold_out
from mcg.data.problems import Problem, Problems
from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.detections.classes import Classes, name_key
from mcg.errors import UserError
from mcg.images.pixel_rule import PixelRule
from mcg.images.raster import CORNERS, CRS, Raster, reproject
from mcg.runtime.extras import needs_extra

with needs_extra("geo"):
    import shapely

SIDES = 128, 512, 4096  # of a chip: the least, the usual and the most
ENOUGH_CHIPS = 64  # a small area gets smaller chips, until it has so many
OBJECTS_ACROSS = 5  # a chip is at least so many large objects wide
VISIBLE = 0.5  # a chip that shows less of an object has it as an ignored region
_FITTED_RASTERS = 64
_MASK_SAMPLES = 8  # along a chip's side, to tell whether it has any data


@dataclass(frozen=True, eq=False)
class _Scene:
    """A raster at the data set's resolution, and the objects that lie on it."""

    pair: Pair
    raster: Raster
    size: tuple[int, int]
    xyxy: NDArray[np.float64]
    labels: NDArray[np.int64]


class _Chip(NamedTuple):
    scene: _Scene
    row: int
    column: int
    objects: list[int]  # those of the scene that reach into it

    def window(self, side: int) -> NDArray[np.int64]:
        return side * np.array([self.column, self.row, self.column + 1, self.row + 1])


class ChipSplit(Split):
    def __init__(
        self, name: str, chips: list[_Chip], side: int, metres: float, problems: Problems
    ) -> None:
        self.name, self._chips, self._side = name, chips, side
        self._metres, self._problems = metres, problems

    def __len__(self) -> int:
        return len(self._chips)

    def known_problems(self) -> Problems:
        problems = Problems()
        problems.update(self._problems)
        return problems

    def read(self, position: int, problems: Problems) -> Sample:
        chip, side = self._chips[position], self._side
        scene, window = chip.scene, chip.window(side)
        image = io.BytesIO()
        pixels = scene.raster.read(scene.size, window).pixels
        Image.fromarray(pixels).save(image, "JPEG", quality=95, subsampling=0)
        whole = scene.xyxy[chip.objects] - window[[0, 1, 0, 1]]
        xyxy = whole.clip(0, side)
        # An object on a corner may have no larger piece than a quarter. It then counts nowhere.
        kept = _areas(xyxy) >= VISIBLE * _areas(whole)
        return Sample(
            f"{scene.pair.name}/x{window[0]:06}_y{window[1]:06}",
            image.getvalue(),
            side,
            side,
            xyxy[kept],
            scene.labels[chip.objects][kept],
            ignored_xyxy=xyxy[~kept],
            always_ignored=True,
            metres_per_pixel=self._metres,
        )


def cut(pairs: list[Pair], rule: PixelRule) -> FoundDataset:
    features = {path: read_features(path) for path in dict.fromkeys(p.vector for p in pairs)}
    spellings = {name_key(n): n for one in features.values() for n in sorted(set(one.names))}
    names = tuple(sorted(spellings.values()))
    rule = _fitted(rule, pairs)
    rasters = [Raster(pair.raster, rule) for pair in pairs]
    metres = float(f"{np.median([_pixel_metres(raster) for raster in rasters]):.4g}")
    problems = Problems()
    scenes = list(
        _scenes(dict(zip(pairs, rasters, strict=True)), features, names, metres, problems)
    )
    side = _chip_side(scenes)
    splits: dict[str, list[_Chip]] = defaultdict(list)
    for scene in scenes:
        splits[scene.pair.split or "train"] += _chips(scene, side)
    if "train" in splits and "val" not in splits:
        splits["train"], splits["val"] = _by_area(splits["train"], side)
    return FoundDataset(
        "raster",
        Classes(names, tuple(range(1, len(names) + 1))),
        {
            name: ChipSplit(name, chips, side, metres, Problems() if number else problems)
            for number, (name, chips) in enumerate(splits.items())
            if chips
        },
        pixel_rule=None if rule.low is None else rule,
    )


def _fitted(rule: PixelRule, pairs: list[Pair]) -> PixelRule:
    """With one range for the 16-bit or floating-point rasters, fitted to the training ones."""

    def values() -> Iterator[NDArray[np.float64]]:
        training = [pair for pair in pairs if pair.split in (None, "train")] or pairs
        for pair in training[:: 1 + len(training) // _FITTED_RASTERS]:
            # Reading its chips goes on to name a fault.
            with suppress(UserError), closing(Raster(pair.raster, rule)) as raster:
                if (found := raster.deep_values) is not None:
                    yield found

    if rule.low is not None:
        return rule
    return replace(replace(rule, bands=None).fitted(values()), bands=rule.bands)


def _pixel_metres(raster: Raster) -> NDArray[np.float64]:
    if raster.pixel_metres is None:
        raise UserError(f"{raster.path}: has no CRS and transform, so labels cannot be laid on it.")
    return raster.pixel_metres


def _scenes(
    rasters: dict[Pair, Raster],
    features: dict[Path, Features],
    names: tuple[str, ...],
    metres: float,
    problems: Problems,
) -> Iterator[_Scene]:
    positions = {name_key(name): label for label, name in enumerate(names)}
    for path, found in features.items():
        labels = np.array([positions[name_key(name)] for name in found.names], np.int64)
        used, empty = np.zeros((2, len(labels)), bool)
        for pair, raster in rasters.items():
            if pair.vector != path:
                continue
            size = raster.scaled(_pixel_metres(raster) / metres)
            xyxy = found.boxes_in(raster) * np.tile(
                np.divide(size, (raster.width, raster.height)), 2
            )
            empty |= ~(_areas(xyxy) > 0)
            xyxy = xyxy.clip(0, size * 2)
            if (inside := _areas(xyxy) > 0).any():
                used |= inside
                yield _Scene(pair, raster, size, xyxy[inside], labels[inside])
        if not used.any():
            raise UserError(
                f"{path}: none of its features lies on a raster. Check the CRS of both, and "
                "that longitude comes before latitude."
            )
        problems.add_rows(Problem.EMPTY_BOX, empty & ~used, found.place)
        problems.add_rows(Problem.OUTSIDE_BOX, ~empty & ~used, found.place)


def _chip_side(scenes: list[_Scene]) -> int:
    least, side, most = SIDES
    area = sum(_labelled_area(scene).area for scene in scenes)
    while side > least and area < ENOUGH_CHIPS * side**2:
        side //= 2
    xyxy = np.concatenate([scene.xyxy for scene in scenes])
    large = np.percentile((xyxy[:, 2:] - xyxy[:, :2]).max(1), 95)
    return min(most, max(side, 2 ** ceil(log2(max(1, OBJECTS_ACROSS * large)))))


def _labelled_area(scene: _Scene) -> "shapely.Geometry":
    """Few people label a whole map, and the objects in the rest must not become background."""
    corners = scene.xyxy[:, CORNERS].reshape(-1, 2)
    return shapely.convex_hull(shapely.linestrings(corners))


def _chips(scene: _Scene, side: int) -> list[_Chip]:
    objects = defaultdict(list)
    cells = np.hstack([scene.xyxy[:, :2] // side, np.ceil(scene.xyxy[:, 2:] / side)]).astype(int)
    for number, (left, top, right, bottom) in enumerate(cells.tolist()):
        for place in product(range(top, bottom), range(left, right)):
            objects[place].append(number)
    step, raster = side // _MASK_SAMPLES, scene.raster
    valid = raster.valid((ceil(scene.size[0] / step), ceil(scene.size[1] / step)))
    y, x = valid.nonzero()
    labelled = shapely.contains_xy(_labelled_area(scene), (x + 0.5) * step, (y + 0.5) * step)
    ground = np.unique(np.stack([y, x], 1)[labelled] // _MASK_SAMPLES, axis=0)
    places = sorted({*objects, *map(tuple, ground.tolist())})
    return [_Chip(scene, row, column, objects[row, column]) for row, column in places]


def _by_area(chips: list[_Chip], side: int) -> tuple[list[_Chip], list[_Chip]]:
    """Train and val. Val is a few blocks of neighbours, and no ground is in both."""
    block = max(1, isqrt(len(chips) // 50))
    names = [f"{chip.scene.pair.name}/{chip.row // block}/{chip.column // block}" for chip in chips]
    held = hold_out(names, [set(chip.scene.labels[chip.objects].tolist()) for chip in chips])
    train, val = [c for i, c in enumerate(chips) if i not in held], [chips[i] for i in sorted(held)]
    if len({chip.scene for chip in chips}) == 1 or not val:
        return train, val
    # Another raster, such as a later flight's, may show the same ground.
    crs = chips[0].scene.raster.crs
    shared = shapely.STRtree(_footprints(val, side, crs)).query(
        _footprints(train, side, crs), "intersects"
    )
    leaks = set(shared[0].tolist())
    return [chip for i, chip in enumerate(train) if i not in leaks], val


def _footprints(chips: list[_Chip], side: int, crs: CRS) -> list["shapely.Geometry"]:
    """Each is a pixel smaller all round, so that neighbours do not touch."""
    footprints = []
    for chip in chips:
        raster, window = chip.scene.raster, chip.window(side) + np.array([1, 1, -1, -1])
        corners = window[CORNERS] * np.divide((raster.width, raster.height), chip.scene.size)
        footprints.append(shapely.Polygon(reproject(raster.to_map(corners), raster.crs, crs)))
    return footprints


def _areas(xyxy: NDArray[np.float64]) -> NDArray[np.float64]:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
