"""Turns samples into a training input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcg.data.loading.augmentation import Augmentation
from mcg.data.sample import Sample
from mcg.geometry.size import Size
from mcg.images.decode import load_image
from mcg.images.pixels import GREY, resize, to_tensor

MIN_VISIBLE = 0.25  # of its area, or a cut object loses its label
MOST_PASTED = 16
LUMA = np.array([0.299, 0.587, 0.114])

Region = tuple[int, int, int, int]  # xyxy


class Augmented(NamedTuple):
    pixels: Tensor  # (3, H, W) uint8
    xyxy: NDArray[np.float64]  # in its pixels
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Augmenter:
    """All chance comes from `rng`, so an input depends on nothing but its seed."""

    settings: Augmentation
    size: Size
    rng: np.random.Generator
    partner: Callable[[], Sample]  # another image to mix in

    def __call__(self, sample: Sample) -> Augmented:
        view = self._compose(sample)
        if self.rng.random() < self.settings.copy_paste:
            view = self._paste(view, self._compose(self.partner()))
        if self.rng.random() < self.settings.mixup:
            other = self._compose(self.partner())
            blend = ((view.pixels.short() + other.pixels) // 2).to(torch.uint8)
            view = _joined(blend, [view, other])
        if self.rng.random() < self.settings.flip:
            mirrored = view.xyxy[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (self.size.width, 0) * 2
            view = Augmented(view.pixels.flip(2), mirrored, view.labels)
        return view

    def colour_matrix(self) -> NDArray[np.float64]:
        """(3, 3): jitter of brightness and saturation, for the device to apply."""
        reach = np.array([self.settings.brightness, self.settings.saturation])
        brightness, saturation = 1 + self.rng.uniform(-reach, reach)
        return brightness * (saturation * np.eye(3) + (1 - saturation) * LUMA)

    def _compose(self, sample: Sample) -> Augmented:
        height, width = self.size.height, self.size.width
        canvas = torch.full((height, width, 3), GREY, dtype=torch.uint8).permute(2, 0, 1)
        if self.rng.random() >= self.settings.mosaic:
            return self._place(sample, canvas, (0, 0, width, height))
        x, y = (int(side * self.rng.uniform(0.25, 0.75)) for side in (width, height))
        quarters = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        samples = [sample, self.partner(), self.partner(), self.partner()]
        placed = [self._place(s, canvas, at) for s, at in zip(samples, quarters, strict=True)]
        return _joined(canvas, placed)

    def _place(self, sample: Sample, canvas: Tensor, region: Region) -> Augmented:
        """Paint the image into a region, at a random zoom and shift."""
        original = np.array([sample.width, sample.height])
        base = original if self.settings.native else np.array([self.size.width, self.size.height])
        zoomed = np.maximum(1, base * self.rng.uniform(*self.settings.zoom)).round().astype(int)
        pixels = to_tensor(load_image(sample.image, sample.name, tuple(zoomed.tolist())))
        stored = np.array([pixels.shape[2], pixels.shape[1]])
        if self.settings.blank_ignored:
            for box in (sample.ignored_xyxy * np.tile(stored / original, 2)).clip(0).round():
                _window(pixels, box.astype(int))[...] = GREY

        # Cut first, so that only what is shown gets resized.
        room = np.subtract(region[2:], region[:2])
        shown = np.minimum(zoomed, room)
        cut = np.maximum(1, stored * shown / zoomed).round().astype(int)
        source = self.rng.integers(0, stored - cut + 1)
        target = region[:2] + self.rng.integers(0, room - shown + 1)
        bounds = np.concatenate([target, target + shown])
        patch = _window(pixels, np.concatenate([source, source + cut]))
        _window(canvas, bounds)[...] = resize(patch, int(shown[1]), int(shown[0]))

        corners = sample.xyxy.reshape(-1, 2, 2).clip(0, original)
        corners = (corners * stored / original - source) * shown / cut + target
        clipped = corners.clip(bounds[:2], bounds[2:])
        keep = _areas(clipped) > MIN_VISIBLE * _areas(corners)
        return Augmented(canvas, clipped[keep].reshape(-1, 4), sample.labels[keep])

    def _paste(self, view: Augmented, donor: Augmented) -> Augmented:
        """Copy objects to the same place in `view`, where they hide nothing and bring no other."""
        whole = np.hstack([np.floor(donor.xyxy[:, :2]), np.ceil(donor.xyxy[:, 2:])]).astype(int)
        free = np.flatnonzero(
            (_touches(whole, view.xyxy) == 0) & (_touches(whole, donor.xyxy) == 1)
        )
        frequency = np.bincount(np.concatenate([donor.labels, view.labels]))[donor.labels[free]]
        chosen = free[np.argsort(frequency, kind="stable")[:MOST_PASTED]]
        for box in whole[chosen]:
            _window(view.pixels, box)[...] = _window(donor.pixels, box)
        pasted = Augmented(view.pixels, donor.xyxy[chosen], donor.labels[chosen])
        return _joined(view.pixels, [view, pasted])


def _window(pixels: Tensor, xyxy: NDArray[np.int64]) -> Tensor:
    return pixels[:, xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]]


def _areas(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return (corners[:, 1] - corners[:, 0]).prod(1)


def _touches(xyxy: NDArray[np.int64], others: NDArray[np.float64]) -> NDArray[np.int64]:
    """How many of `others` each box overlaps."""
    overlap = (xyxy[:, None, :2] < others[:, 2:]) & (others[:, :2] < xyxy[:, None, 2:])
    return overlap.all(2).sum(1)


def _joined(pixels: Tensor, views: list[Augmented]) -> Augmented:
    xyxy, labels = ([getattr(view, field) for view in views] for field in ("xyxy", "labels"))
    return Augmented(pixels, np.concatenate(xyxy), np.concatenate(labels))
