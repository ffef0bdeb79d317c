"""A decoded image, and the views of it that the network gets: the whole, and tiles."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from mcg.images.pixels import GREY, resize
from mcg.infer.tiling.tiles import grid


class View(NamedTuple):
    """One input of the network."""

    pixels: Tensor  # (H, W, 3) uint8
    window: NDArray[np.floating]  # xyxy: what it shows, in pixels of the original
    frame: NDArray[np.floating]  # xyxy: all of the original
    overview: bool = False  # tiles follow, so only its large objects count
    last: bool = True  # of its frame

    def place(self, shares: NDArray[np.floating]) -> NDArray[np.floating]:
        """xyxy as shares of the input, to pixels of the original."""
        left, top, right, bottom = self.window.tolist()
        return shares * np.array([right - left, bottom - top] * 2) + np.array([left, top] * 2)


class Frame(NamedTuple):
    pixels: Tensor  # (H, W, 3) uint8: all of it, at the input size
    width: int  # of the original image, upright
    height: int
    detail: Tensor | None = None  # (3, h, w): what its tiles are cut from, if it gets any

    def views(self, tile: int) -> Iterator[View]:
        """The whole frame, then its tiles. A frame that fits one tile gives only that."""
        frame = np.array([0.0, 0.0, self.width, self.height])
        whole = View(self.pixels, frame, frame)
        if self.detail is None:
            yield whole
            return
        height, width = self.pixels.shape[:2]
        stored = np.array([self.detail.shape[2], self.detail.shape[1]])
        sides = np.array([width, height]) * tile / max(width, height) * stored / frame[2:]
        windows = grid(*stored, *sides.round().clip(1).astype(int))
        if len(windows) > 1:
            yield whole._replace(overview=True, last=False)
        for number, window in enumerate(windows, 1):
            left, top, right, bottom = window.tolist()
            part = self.detail[:, top:bottom, left:right]
            # As in training, grey fills what a small image leaves of a tile.
            missing = 0, right - left - part.shape[2], 0, bottom - top - part.shape[1]
            part = F.pad(part, missing, value=GREY) if any(missing) else part
            original = window * np.tile(frame[2:], 2) / np.tile(stored, 2)
            pixels = resize(part, height, width).permute(1, 2, 0)
            yield View(pixels, original, frame, last=number == len(windows))
