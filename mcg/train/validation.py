"""Scoring during training, shared between the ranks."""

from mcg.data.split import Split
from mcg.eval.score import Scores, score, without_images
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
    # Whole batches are dealt out, so that each image is computed just as one process would.
    batches = [
        range(len(split))[i : i + detector.batch] for i in range(0, len(split), detector.batch)
    ]

    mine = [index for batch in batches[world.rank :: world.size] for index in batch]
    with world.together():
        share = dict(zip(mine, detector.candidates(split[index] for index in mine), strict=True))
    found = {index: one for share in world.gather_on_leader(share) for index, one in share.items()}
    in_order = [found[index] for index in sorted(found)]

    def scored() -> tuple[Scores, float]:
        scene = without_images(split), in_order, detector.classes
        return best_suppression(*scene) if suppress else (score(*scene), NO_NMS)

    return world.on_leader(scored)
