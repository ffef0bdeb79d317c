"""A decoded image, and the views of it that the network gets: the whole, and tiles."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from mcg.images.pixels import GREY, resize
from mcg.infer.tiling.tiles import Tiling, grid

GUTTER = 4  # pixels between an image and its copy, so that no object seems to span both


class View(NamedTuple):
    """One input of the network."""

    pixels: Tensor  # (H, W, 3) uint8
    window: NDArray[np.floating]  # xyxy: what it shows, in pixels of the original
    frame: NDArray[np.floating]  # xyxy: all of the original
    overview: bool = False  # the whole frame, which tiles follow
    last: bool = True  # of its frame
    tile: float = 0  # the longer side of a tile, in pixels of the original

    def place(self, fractions: NDArray[np.floating]) -> NDArray[np.floating]:
        """xyxy as fractions of the input, to pixels of the original."""
        left, top, right, bottom = self.window.tolist()
        return fractions * np.array([right - left, bottom - top] * 2) + np.array([left, top] * 2)


class Frame(NamedTuple):
    pixels: Tensor  # (H, W, 3) uint8: all of it, at the input size
    width: int  # of the original image, upright
    height: int
    detail: Tensor | None = None  # (3, h, w): what its tiles are cut from, if it gets any
    filled: tuple[int, int] | None = None  # the width and height of `pixels` that are not padding

    def views(self, tiling: Tiling) -> Iterator[View]:
        """The whole frame, then its tiles. A frame that fits one tile gives only that."""
        height, width = self.pixels.shape[:2]
        frame = np.array([0.0, 0.0, self.width, self.height])
        shown = frame
        if self.filled:
            shown = _centred(np.array([0, 0, width, height]), np.array(self.filled))
            shown = shown * np.tile(frame[2:] / self.filled, 2)
        whole = View(self.pixels, shown, frame)
        if self.detail is None:
            yield whole
            return
        stored = np.array([self.detail.shape[2], self.detail.shape[1]])
        tiles = [
            (side, window)
            for side in tiling.sides(self.width, self.height)
            for window in grid(
                *stored, *(tiling.shape(side) * stored / frame[2:]).round().clip(1).astype(int)
            )
        ]
        if len(tiles) > 1:
            yield whole._replace(overview=True, last=False)
        for number, (side, window) in enumerate(tiles, 1):
            left, top, right, bottom = window.tolist()
            part = self.detail[:, top:bottom, left:right]
            part = padded(part, bottom - top, right - left, tiling.copies)
            original = _centred(window, stored) * np.tile(frame[2:], 2) / np.tile(stored, 2)
            pixels = resize(part, height, width).permute(1, 2, 0)
            yield View(pixels, original, frame, last=number == len(tiles), tile=side)


def _centred(window: NDArray[np.int64], image: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where a window lies once `padded` has centred an image that is smaller than it."""
    return window - np.tile((window[2:] - window[:2] - image).clip(0) // 2, 2)


def padded(pixels: Tensor, height: int, width: int, copies: int) -> Tensor:
    """The image in the middle, up to so many copies of it on each side, and grey around each.

    With grey alone, all the queries would crowd on part of the input, unlike in training, and
    scores would suffer. The image is centred, as the network learns what to expect at each place.
    """
    for axis, wanted in (-2, height), (-1, width):
        if (length := pixels.shape[axis]) == wanted:
            continue
        places = torch.arange(wanted, device=pixels.device) - (wanted - length) // 2
        places = within_copy(places, length, copies)
        with_grey = F.pad(pixels, (0, 0, 0, 1) if axis == -2 else (0, 1), value=GREY)
        pixels = with_grey.index_select(
            axis, places.where((places >= 0) & (places < length), length)
        )
    return pixels


def within_copy(places: Tensor, length: int | Tensor, copies: int) -> Tensor:
    """Positions from the image's start, as positions in the copy that they fall on, if any."""
    period = length + GUTTER
    return places - (places // period).clamp(-copies, copies) * period
