"""Turns samples into a training input: its boxes, and a drawing of its pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mcg.data.loading.augment_group import IGNORED, Group, Picture, Region, weighted_choice
from mcg.data.loading.augmentation import Augmentation
from mcg.data.loading.drawing import Collage, Cut, Drawing, Mirror, Overlay, paint_on_host
from mcg.geometry.size import Size

MIN_VISIBLE = 0.25  # of its area, or a cut object loses its label
MOST_PASTED = 16
MOST_IGNORED = 16  # regions of an input; the largest are kept
LUMA = np.array([0.299, 0.587, 0.114])


class Augmented(NamedTuple):
    drawing: Drawing
    xyxy: NDArray[np.float64]  # in its pixels
    labels: NDArray[np.int64]
    ignored_xyxy: NDArray[np.float64] = np.zeros((0, 4))

    @property
    def pixels(self) -> Tensor:
        """(3, H, W) uint8, painted anew."""
        return paint_on_host(self.drawing)


class _Placed(NamedTuple):
    cut: Cut
    xyxy: NDArray[np.float64]
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Augmenter:
    """All randomness comes from `rng`, so an input depends only on its seed and its group."""

    group: Group
    rng: np.random.Generator

    @property
    def settings(self) -> Augmentation:
        return self.group.settings

    def __call__(self, member: int) -> Augmented:
        own = self.group[member]
        partners = self.group.partners(member, own, self.rng)
        view = self._compose(own, partners)
        if self.rng.random() < self.settings.copy_paste:
            view = self._paste(view, self._compose(next(partners), partners))
        if self.rng.random() < self.settings.mixup:
            other = self._compose(next(partners), partners)
            view = _joined(Overlay(view.drawing, other.drawing), [view, other])
        for axis, chance in enumerate([self.settings.flip, self.settings.flip_vertical]):
            if self.rng.random() < chance:
                view = _flipped(view, axis, self.group.size)
        ignored = view.labels == IGNORED
        regions = view.xyxy[ignored]
        largest = np.argsort(-_areas(regions.reshape(-1, 2, 2)))[:MOST_IGNORED]
        return Augmented(view.drawing, view.xyxy[~ignored], view.labels[~ignored], regions[largest])

    def colour_matrix(self) -> NDArray[np.float64]:
        """(3, 3): jitter of brightness and saturation, for the device to apply."""
        reach = np.array([self.settings.brightness, self.settings.saturation])
        brightness, saturation = 1 + self.rng.uniform(-reach, reach)
        return brightness * (saturation * np.eye(3) + (1 - saturation) * LUMA)

    def _compose(self, picture: Picture, partners: Iterator[Picture]) -> Augmented:
        height, width = self.group.size.height, self.group.size.width
        regions: list[Region] = [(0, 0, width, height)]
        pictures = [picture]
        if self.rng.random() < self.settings.mosaic:
            x, y = (int(side * self.rng.uniform(0.25, 0.75)) for side in (width, height))
            regions = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
            pictures += [next(partners), next(partners), next(partners)]
        placed = [self._place(one, at) for one, at in zip(pictures, regions, strict=True)]
        return _joined(Collage(self.group.size, [one.cut for one in placed]), placed)

    def _place(self, picture: Picture, region: Region) -> _Placed:
        """Put the image in a region, at a random zoom and shift."""
        stored, corners, base, turns = picture.stored, picture.corners, picture.base, 0
        if self.rng.random() < self.settings.turn:
            turns = -1 if self.rng.random() < 0.5 else 1
            stored, corners = stored[::-1], _turned(corners, clockwise=turns < 0)
            base = base * picture.original[::-1] / picture.original  # each axis keeps its scale
        zoomed = np.maximum(1, base * self.rng.uniform(*self.settings.zoom)).round().astype(int)
        corners = corners * stored

        # Cut first, so that only what is shown gets resized.
        room = np.subtract(region[2:], region[:2])
        shown = np.minimum(zoomed, room)
        cut = np.maximum(1, stored * shown / zoomed).round().astype(int)
        source = self._crop(picture, corners, cut, stored - cut)
        target = region[:2] + self.rng.integers(0, room - shown + 1)
        bounds = np.concatenate([target, target + shown])
        part = Cut(picture, turns, [*source.tolist(), *(source + cut).tolist()], bounds.tolist())

        corners = (corners - source) * shown / cut + target
        clipped = corners.clip(bounds[:2], bounds[2:])
        keep = _areas(clipped) > MIN_VISIBLE * _areas(corners) * (picture.labels != IGNORED)
        return _Placed(part, clipped[keep].reshape(-1, 4), picture.labels[keep])

    def _crop(
        self,
        picture: Picture,
        corners: NDArray[np.float64],
        cut: NDArray[np.int64],
        last: NDArray[np.int64],
    ) -> NDArray[np.int64]:
        """Where a crop starts: anywhere up to `last`, or so that it holds a rare object."""
        labels = picture.sample.labels
        if self.rng.random() >= self.settings.rare or not len(labels):
            return self.rng.integers(0, last + 1)
        low, high = corners[weighted_choice(self.group.rarity(labels), self.rng)]
        first, final = np.sort([high - cut, low], 0).round().astype(int).clip(0, last)
        return self.rng.integers(first, final + 1)

    def _paste(self, view: Augmented, donor: Augmented) -> Augmented:
        """Copy objects to the same place in `view`, where they hide nothing and bring no other."""
        whole = np.hstack([np.floor(donor.xyxy[:, :2]), np.ceil(donor.xyxy[:, 2:])]).astype(int)
        alone = (_touches(whole, view.xyxy) == 0) & (_touches(whole, donor.xyxy) == 1)
        free = np.flatnonzero(alone & (donor.labels != IGNORED))
        rarity = self.group.rarity(donor.labels[free])
        chosen = free[np.argsort(-rarity, kind="stable")[:MOST_PASTED]]
        drawing = Overlay(view.drawing, donor.drawing, whole[chosen].tolist())
        return _joined(
            drawing, [view, Augmented(drawing, donor.xyxy[chosen], donor.labels[chosen])]
        )


def _flipped(view: Augmented, axis: int, size: Size) -> Augmented:
    """Mirrored along x, for axis 0, or along y."""
    xyxy = view.xyxy.copy()
    xyxy[:, [axis, axis + 2]] = (size.width, size.height)[axis] - xyxy[:, [axis + 2, axis]]
    return Augmented(Mirror(view.drawing, axis), xyxy, view.labels)


def _turned(corners: NDArray[np.float64], clockwise: bool) -> NDArray[np.float64]:
    """`corners` are fractions of the image."""
    corners, mirrored = corners[..., ::-1].copy(), 0 if clockwise else 1
    corners[..., mirrored] = 1 - corners[:, ::-1, mirrored]
    return corners


def _areas(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return (corners[:, 1] - corners[:, 0]).prod(1)


def _touches(xyxy: NDArray[np.int64], others: NDArray[np.float64]) -> NDArray[np.int64]:
    """How many of `others` each box overlaps."""
    overlap = (xyxy[:, None, :2] < others[:, 2:]) & (others[:, :2] < xyxy[:, None, 2:])
    return overlap.all(2).sum(1)


def _joined(drawing: Drawing, views: Sequence[Augmented | _Placed]) -> Augmented:
    xyxy, labels = ([getattr(view, field) for view in views] for field in ("xyxy", "labels"))
    return Augmented(drawing, np.concatenate(xyxy), np.concatenate(labels))
