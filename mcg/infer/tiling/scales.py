"""Joins a frame's views, at the scale at which the model finds the most.

A frame twice as long as the training images may show four times the ground, or the same ground in
finer pixels. Its size does not tell which, so the model looks at it both ways.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mcg.detections import Detections
from mcg.infer.duplicates import distinct
from mcg.infer.tiling.frames import View
from mcg.infer.tiling.seams import TRUSTED, WITHIN_VIEW, Seen, merge
from mcg.infer.tiling.tiles import Tiling

HARMLESS_ZOOM = 2.1  # over the whole frame: small objects gain from it, and few are invented


@dataclass(frozen=True)
class Joiner:
    tiling: Tiling
    threshold: float  # the model's own, by which scales are judged
    least: float  # the lowest score kept
    nms_iou: float
    across_classes: bool

    def __call__(self, seen: Iterable[tuple[View, Detections]]) -> Iterator[Detections]:
        """One result for each frame."""
        scales: dict[float, list[Seen]] = defaultdict(list)
        for view, found in seen:
            centres = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2
            found = found[((centres > -0.5) & (centres < view.frame[2:] + 0.5)).all(1)]  # no copy
            if scales or not view.last:  # a weaker piece may complete a box
                weakest = min(TRUSTED * self.least, self.threshold)
                scales[view.tile].append(Seen(view.window, found[found.scores >= weakest]))
            if view.last:
                found, scales = self._join(scales, view) if scales else found, defaultdict(list)
                found = Seen(view.frame, found[found.scores >= self.least]).clipped().found
                found = replace(found, xyxy=found.xyxy.astype(np.float32))
                yield distinct(found, self.nms_iou, self.across_classes)

    def _join(self, scales: dict[float, list[Seen]], last: View) -> Detections:
        whole = Seen(last.frame, scales[0][0].found).clipped()
        side = self._best_side(scales, last) if self.tiling.adaptive else max(scales)
        if not side:
            return whole.found
        largest = self.tiling.largest * max(1, side / self.tiling.side)
        plausible = (whole.found.xyxy[:, 2:] - whole.found.xyxy[:, :2]).max(1) <= largest
        tiles = [
            Seen(window, found[found.scores >= TRUSTED * self.least])
            for window, found in scales[side]
        ]
        kept = plausible & (whole.found.scores >= TRUSTED * self.least)
        return merge(tiles, Seen(whole.window, whole.found[kept]))

    def _best_side(self, scales: dict[float, list[Seen]], last: View) -> float:
        """From the whole frame, whose side is 0, to finer tiles that find enough more.

        Tiles that enlarge objects far too much give many false alarms. So a finer scale must win
        by as much as it enlarges the best one so far.
        """
        best, most, best_zoom = 0.0, self._evidence(scales[0], last), 1.0
        for side in sorted(scales.keys() - {0}, reverse=True):
            window, evidence = scales[side][0].window, self._evidence(scales[side], last)
            zoom = float((last.frame[2:] / (window[2:] - window[:2])).clip(1).prod()) ** 0.5
            if evidence >= most * (1 if zoom <= HARMLESS_ZOOM else zoom / best_zoom):
                best, most, best_zoom = side, evidence, zoom
        return best

    def _evidence(self, views: list[Seen], last: View) -> float:
        """The sum of the squared scores above the threshold, in which weak alarms count little."""
        windows = np.array([view.window for view in views])
        total = 0.0
        for window, found in views:
            confident = Seen(last.frame, found[found.scores > self.threshold]).clipped().found
            found = Seen(window, confident).uncut(last.frame)  # or one object would count in pieces
            found = distinct(found, WITHIN_VIEW, across_classes=True)
            centres = (found.xyxy[:, None, :2] + found.xyxy[:, None, 2:]) / 2
            showing = ((windows[:, :2] <= centres) & (centres <= windows[:, 2:])).all(2).sum(1)
            total += float(((found.scores - self.threshold) ** 2 / showing.clip(1)).sum())
        return total
