"""The settings of augmentation. Imports no torch."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, PositiveFloat

Share = Annotated[float, Field(ge=0, le=1)]
Zoom = Annotated[PositiveFloat, Field(le=16)]


@dataclass(frozen=True)
class Augmentation:
    zoom: tuple[Zoom, Zoom] = (0.75, 1.55)  # times the size that fills the input
    native: bool = False  # zoom from the image's own pixels instead, and crop
    flip: Share = 0.5  # each of these four is a probability
    mosaic: Share = 0.0  # four images share the input, at their usual scale
    mixup: Share = 0.0  # two inputs are blended
    copy_paste: Share = 0.0  # another image's objects of its rarest classes are pasted in
    brightness: Share = 0.3  # the largest relative change
    saturation: Share = 0.5
    blank_ignored: bool = False  # paint out regions whose objects are not labelled
    clean_tail: Share = 0.1  # the end of a run, in which images are not mixed

    def __post_init__(self) -> None:
        if self.zoom[0] > self.zoom[1]:
            raise ValueError("the smaller zoom comes first")

    def unmixed(self) -> "Augmentation":
        return replace(self, mosaic=0.0, mixup=0.0, copy_paste=0.0)
