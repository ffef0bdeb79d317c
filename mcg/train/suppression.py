"""Chooses the IoU above which duplicates are suppressed, from the validation images."""

from collections.abc import Sequence

from mcg.data.sample import Sample
from mcg.detections import Detections
from mcg.detections.classes import Classes
from mcg.eval.score import Scores, score
from mcg.infer.duplicates import NO_NMS, distinct

CHOICES = (0.7, 0.6, 0.5, 0.8, NO_NMS)  # a tie goes to the earlier
MOST_IMAGES = 200  # on which each choice is scored


def best_suppression(
    samples: Sequence[Sample], found: Sequence[Detections], classes: Classes
) -> tuple[Scores, float]:
    """The IoU, and the scores with it. `found` has had no suppression."""

    def scored(iou: float, step: int) -> Scores:
        return score(samples[::step], [distinct(one, iou) for one in found[::step]], classes)

    step = -(-len(samples) // MOST_IMAGES) or 1
    tried = {iou: scored(iou, step) for iou in CHOICES}
    # AP alone rewards a second box for the chance that it fits better. AP50 counts it as false.
    best = max(tried, key=lambda iou: tried[iou].metrics["AP"] + tried[iou].metrics["AP50"] / 4)
    return tried[best] if step == 1 else scored(best, 1), best
