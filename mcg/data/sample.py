"""The one form that labelled data takes, whatever format it came from."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.images.pixel_rule import AS_IT_IS, PixelRule


@dataclass(frozen=True)
class Sample:
    """One labelled image.

    Boxes are `xyxy`: left, top, right, bottom in pixels of the original image, turned upright.
    They stay so when the stored image is a reduced copy.
    """

    name: str  # unique in its split: the image's relative path without its extension
    image: Path | bytes  # a file, or its encoded content
    width: int
    height: int
    xyxy: NDArray[np.float64]  # (N, 4)
    labels: NDArray[np.int64]  # (N,) positions in the data set's classes
    ignored_xyxy: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 4)))

    # The rest matters to scoring only.
    # Boxes that absorb detections of their class: COCO's `iscrowd`, VisDrone's score 0.
    crowd_xyxy: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 4)))
    crowd_labels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    areas: NDArray[np.float64] | None = None  # (N,) COCO's `area`; None means width × height
    image_id: int | str | None = None  # COCO's, by which results files name the image
    # Whether both protocols skip its ignored regions and crowd boxes. VisDrone's own count as
    # they do in published scores: `coco` takes no notice of the regions.
    always_ignored: bool = False

    # VisDrone's category 11, which training skips and the protocols take no notice of.
    others_xyxy: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 4)))
    fingerprint: int | None = None  # of the original file, where `image` may be a copy
    pixel_rule: PixelRule = AS_IT_IS  # the data set's, for `load_image`
    metres_per_pixel: float | None = None  # of a chip of a georeferenced raster
    stored_at: str = ""  # the shard and key of an image that nothing has checked yet

    @property
    def place(self) -> str:
        """What a message calls the image."""
        return self.stored_at or self.name

    @property
    def untrained_xyxy(self) -> NDArray[np.float64]:
        """Where training should learn neither object nor background."""
        return np.vstack([self.ignored_xyxy, self.crowd_xyxy, self.others_xyxy])
