"""Scoring during training, shared between the ranks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.eval.score import Scores, score
from mcg.infer.detector import Detector
from mcg.infer.duplicates import NO_NMS
from mcg.model.weights import Weights
from mcg.train.distributed.world import World
from mcg.train.suppression import best_suppression


def validate(
    weights: Weights, split: Split, world: World, suppress: bool = True
) -> tuple[Scores, float]:
    """The scores, and the IoU of NMS that gave them. Without `suppress` there is no NMS."""
    for statistics in weights.model.buffers():
        world.copy_from_leader(statistics)
    detector = Detector(weights, device=str(world.device), nms_iou=NO_NMS)
    # Each rank streams a run of whole batches, so each image is computed as one process would.
    batches, labels = world.share(math.ceil(len(split) / detector.batch)), []
    mine = range(len(split))[batches.start * detector.batch : batches.stop * detector.batch]

    def samples() -> Iterator[Sample]:
        for sample in split.stream(mine):
            labels.append(replace(sample, image=b""))
            yield sample

    with world.together():
        found = list(detector.candidates(samples()))
    parts = world.gather_on_leader((labels, found))

    def scored() -> tuple[Scores, float]:
        all_labels, all_found = ([*chain(*each)] for each in zip(*parts, strict=True))
        scene = all_labels, all_found, detector.classes
        return best_suppression(*scene) if suppress else (score(*scene), NO_NMS)

    return world.on_leader(scored)
