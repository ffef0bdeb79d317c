"""How a frame is fitted to the input, which frames get tiles, and where those lie."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.model.weights import Card

OVERLAP = 0.2  # the least fraction of a tile's side that its neighbour sees too
SMALLEST = 32
SHAPE_SLACK = 1.15  # by how much a frame may be wider or taller than training's, and be stretched
LENGTH_SLACK = 1.25  # times the usual length: objects are still within the zoom of training
UNKNOWN_SPREAD = 1.45  # the same, where only the longest training image is on record
SCALE_STEP = 2.4  # about the ratio between the scales at which a long frame is looked at

Windows = NDArray[np.int64]  # (N, 4) xyxy


@dataclass(frozen=True)
class Tiling:
    """Lengths are in pixels of the original, and an aspect is a width over a height."""

    size: Size  # of the input
    aspect: float  # of a tile, and of a padded frame
    stretched: tuple[float, float] = (0, math.inf)  # the aspects that fill the input
    side: int = 0  # a tile's longer side
    above: float = math.inf  # frames longer than this get tiles
    adaptive: bool = False  # coarser tiles and the whole frame compete with those of `side`
    largest: float = math.inf  # the longest side of an object that training could have shown
    copies: int = 1  # of a frame, on each side of it, that fill its padding

    @staticmethod
    def choose(card: Card, tile: int | None) -> "Tiling":
        """`tile` is a side, 0 for no tiles, or None to show objects at the scale of training."""
        if tile is not None and tile != 0 and tile < SMALLEST:
            raise UserError(
                f"tile {tile}: give a side of {SMALLEST} pixels or more, or 0 for none."
            )
        size = card.size
        tiling = Tiling(size, size.width / size.height)
        if aspects := (tiling.aspect,) * 3 if card.native else card.aspects:
            least, usual, most = aspects
            tiling = Tiling(size, usual, (least / SHAPE_SLACK, most * SHAPE_SLACK))
        if card.native:  # its training showed small images on grey
            tiling = replace(tiling, copies=0)
        length = card.usual_side or card.longest_side
        if length and card.largest_object:
            tiling = replace(tiling, largest=card.largest_object * length)
        if tile:  # a model of whole frames sees a smaller one best when it fills the input
            return replace(tiling, side=tile, above=0 if card.native else tile)
        if tile is None and card.native:
            return replace(tiling, side=max(size.height, size.width), above=0)
        if tile is None and length:
            side = max(SMALLEST, length)
            common = card.common_side or min(card.longest_side or side, UNKNOWN_SPREAD * side)
            above = max(common, LENGTH_SLACK * side)
            return replace(tiling, side=side, above=above, adaptive=True)
        return tiling

    def extent(self, width: int, height: int) -> tuple[float, float]:
        """What fills the input: the frame, or else the frame padded to training's proportions."""
        prepared = (width, height) == (self.size.width, self.size.height)
        if prepared or self.stretched[0] <= width / height <= self.stretched[1]:
            return width, height
        return max(width, height * self.aspect), max(height, width / self.aspect)

    def filled(self, width: int, height: int) -> tuple[int, int]:
        """The width and height that a frame takes of the input."""
        across, down = self.extent(width, height)
        return (
            max(1, round(self.size.width * width / across)),
            max(1, round(self.size.height * height / down)),
        )

    def sides(self, width: int, height: int) -> list[float]:
        """The side of a frame's tiles at each scale, finest first. Empty if it gets none."""
        if not self.adaptive:
            return [self.side] if max(width, height) > self.above else []
        extent = self.extent(width, height)
        # Training may have shown longer frames whole, but none of this shape.
        if max(extent) <= (self.above if extent == (width, height) else LENGTH_SLACK * self.side):
            return []
        ratio = max(extent) / self.side
        steps = max(1, round(math.log(ratio, SCALE_STEP)))
        return [self.side * ratio ** (step / steps) for step in range(steps)]

    def shape(self, side: float) -> NDArray[np.float64]:
        """A tile's width and height."""
        return side * np.array([min(1, self.aspect), min(1, 1 / self.aspect)])


def grid(width: int, height: int, tile_width: int, tile_height: int) -> Windows:
    """Evenly spread tiles that cover a frame. They reach past it only where it is the smaller."""
    corners = [(x, y) for y in _starts(height, tile_height) for x in _starts(width, tile_width)]
    return np.array([(x, y, x + tile_width, y + tile_height) for x, y in corners])


def quarters(width: int, height: int) -> Windows:
    return grid(width, height, *(math.ceil(side / (2 - OVERLAP)) for side in (width, height)))


def _starts(length: int, tile: int) -> list[int]:
    room = max(0, length - tile)
    steps = math.ceil(room / (tile * (1 - OVERLAP)))
    return np.linspace(0, room, steps + 1).round().astype(int).tolist()
