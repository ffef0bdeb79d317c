"""The settings of augmentation. Imports no torch."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

Fraction = Annotated[float, Field(ge=0, le=1)]
Zoom = Annotated[PositiveFloat, Field(le=16)]


@dataclass(frozen=True)
class Augmentation:
    zoom: tuple[Zoom, Zoom] = (0.75, 1.55)  # times the size that fills the input
    native: bool = False  # zoom from the image's own pixels instead, and crop
    flip: Fraction = 0.5  # this and the next six are probabilities
    flip_vertical: Fraction = 0.0
    turn: Fraction = 0.0  # a quarter turn, either way
    mosaic: Fraction = 0.9  # four images share the input, at their usual scale
    mixup: Fraction = 0.3  # two inputs are blended
    copy_paste: Fraction = 0.0  # another image's objects of its rarest classes are pasted in
    rare: Fraction = 0.5  # an image to mix in, or a crop, is chosen to show a rare class
    brightness: Fraction = 0.3  # the largest relative change
    saturation: Fraction = 0.5
    blank_ignored: bool = False  # paint out regions whose objects are not labelled
    # The epochs between which mixing grows from none to the probabilities above.
    ramp: tuple[NonNegativeFloat, NonNegativeFloat] = (4, 30)
    clean_tail: Fraction = 0.1  # the end of a run, in which images are not mixed

    def __post_init__(self) -> None:
        if self.zoom[0] > self.zoom[1]:
            raise ValueError("the smaller zoom comes first")
        if self.ramp[0] > self.ramp[1]:
            raise ValueError("the ramp's earlier epoch comes first")

    def at(self, epoch: float) -> "Augmentation":
        """Mixing grows as the images repeat, so the run's length need not be known."""
        first, last = self.ramp
        return self if epoch >= last else self._mixed(max(0, epoch - first) / (last - first or 1))

    def unmixed(self) -> "Augmentation":
        return self._mixed(0)

    def _mixed(self, strength: float) -> "Augmentation":
        return replace(
            self,
            mosaic=strength * self.mosaic,
            mixup=strength * self.mixup,
            copy_paste=strength * self.copy_paste,
        )


PLAIN = Augmentation(mosaic=0, mixup=0, rare=0, ramp=(0, 0))
"""Zoom, shift, flip, brightness and saturation alone."""
