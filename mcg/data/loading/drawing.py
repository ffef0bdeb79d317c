"""An input's pixels as a plan, which a loader worker or the GPU then paints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mcg.data.loading.augment_group import Picture, Region, window
from mcg.geometry.size import Size
from mcg.images.pixels import GREY, resize

Decoded = Callable[[Picture], Tensor]  # gives (3, h, w) uint8, which painting leaves unchanged


@dataclass(frozen=True)
class Cut:
    """A part of a picture, resized into a part of the input."""

    picture: Picture
    turns: int  # anticlockwise quarter turns, before it is cut
    source: Region
    target: Region


@dataclass(frozen=True)
class Collage:
    size: Size
    cuts: list[Cut]

    def pictures(self) -> Iterator[Picture]:
        return (cut.picture for cut in self.cuts)

    def paint(self, decoded: Decoded) -> Tensor:
        """(3, H, W) uint8, on the pictures' device."""
        sources = [decoded(cut.picture) for cut in self.cuts]
        shape = self.size.height, self.size.width, 3
        canvas = sources[0].new_full(shape, GREY).permute(2, 0, 1)
        for cut, pixels in zip(self.cuts, sources, strict=True):
            patch = window(pixels.rot90(cut.turns, (1, 2)) if cut.turns else pixels, cut.source)
            target = window(canvas, cut.target)
            target.copy_(resize(patch, *target.shape[1:]))
        return canvas


@dataclass(frozen=True)
class Overlay:
    """`over`'s `boxes` are pasted on `under`. With None, the two are blended."""

    under: "Drawing"
    over: "Drawing"
    boxes: list[Region] | None = None

    def pictures(self) -> Iterator[Picture]:
        yield from self.under.pictures()
        yield from self.over.pictures()

    def paint(self, decoded: Decoded) -> Tensor:
        under, over = self.under.paint(decoded), self.over.paint(decoded)
        if self.boxes is None:
            return under.bitwise_right_shift_(1).add_(over.bitwise_right_shift_(1))
        for box in self.boxes:
            window(under, box).copy_(window(over, box))
        return under


@dataclass(frozen=True)
class Mirror:
    drawing: "Drawing"
    axis: int  # 0 for x, and 1 for y

    def pictures(self) -> Iterator[Picture]:
        return self.drawing.pictures()

    def paint(self, decoded: Decoded) -> Tensor:
        return torch.flip(self.drawing.paint(decoded), [2 - self.axis])


Drawing = Collage | Overlay | Mirror


def paint_on_host(drawing: Drawing) -> Tensor:
    return drawing.paint(lambda picture: picture.pixels)
