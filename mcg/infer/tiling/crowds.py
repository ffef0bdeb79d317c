"""Views with more objects than the model has queries."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from mcg.detections import Detections
from mcg.images.pixels import GREY
from mcg.infer.tiling.frames import View
from mcg.infer.tiling.seams import Seen, merge
from mcg.infer.tiling.tiles import Windows, quarters

# Several queries start on each object, so they run short well before all of them are confident.
CROWDED = 0.4
CONFIDENT = 0.25  # the least score that counts: a barely trained model's threshold is near 0
SPLITS = 2

Look = Callable[[list[View]], list[Detections]]


@dataclass(frozen=True)
class Crowds:
    """Gives each quarter of a crowded view all the queries, and so on `SPLITS` times.

    The rest of the view is painted grey rather than cut off, so that objects keep their scale.
    """

    look: Look
    threshold: float
    splits: int
    notice: Callable[[str], None]

    def complete(self, view: View, found: Detections, shown: Windows | None = None) -> Detections:
        """`found` has a box for each query. `shown` is the part of the input that is not grey."""
        if view.overview or (found.scores >= max(self.threshold, CONFIDENT)).mean() < CROWDED:
            return found
        crowded = f"Some frames are too crowded for the model's {len(found)} queries"
        if self.splits == 0:
            self.notice(f"{crowded}, so objects may be missing. Smaller tiles (--tile) find more.")
            return found
        self.notice(f"{crowded}, so they are also read in parts.")
        height, width = view.pixels.shape[:2]
        sides = np.array([width, height] * 2)
        shown = sides * (0, 0, 1, 1) if shown is None else shown
        parts = quarters(*shown[2:] - shown[:2]) + np.tile(shown[:2], 2)
        deeper = replace(self, splits=self.splits - 1)
        seen = [
            Seen(view.place(part / sides), deeper.complete(view, inner, part)).clipped()
            for part, inner in zip(parts, self.look([_only(view, p) for p in parts]), strict=True)
        ]
        return merge(seen, Seen(view.place(shown / sides), found))


def _only(view: View, part: Windows) -> View:
    area = slice(part[1], part[3]), slice(part[0], part[2])
    pixels = torch.full_like(view.pixels, GREY)
    pixels[area] = view.pixels[area]
    return view._replace(pixels=pixels)
