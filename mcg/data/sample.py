"""The one form that labelled data takes, whatever format it came from."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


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
