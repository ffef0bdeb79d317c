"""Which frames get tiles, and where those lie."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.errors import UserError
from mcg.model.weights import Card

OVERLAP = 0.2  # the least share of a tile's side that its neighbour sees too
SMALLEST = 32

Windows = NDArray[np.int64]  # (N, 4) xyxy


class Tiling(NamedTuple):
    side: int  # a tile's longer side, in pixels of the original. Its shape is the input's.
    above: float  # frames longer than this get tiles

    @staticmethod
    def choose(card: Card, tile: int | None) -> "Tiling":
        """`tile` is a side, 0 for no tiles, or None to show objects at the scale of training."""
        if tile is not None and tile != 0 and tile < SMALLEST:
            raise UserError(
                f"tile {tile}: give a side of {SMALLEST} pixels or more, or 0 for none."
            )
        if tile is None and card.native:
            return Tiling(max(card.size.height, card.size.width), 0)
        if tile is None and card.longest_side:
            sides = card.usual_side or card.longest_side, card.longest_side
            side, longest = (max(SMALLEST, length) for length in sides)
            return Tiling(side, 2 * longest)
        if tile:  # a model of whole frames sees a smaller one best when it is stretched
            return Tiling(tile, 0 if card.native else tile)
        return NO_TILES


NO_TILES = Tiling(0, math.inf)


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
