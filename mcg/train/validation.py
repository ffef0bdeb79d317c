"""Scoring during training, shared between the ranks."""

from mcg.data.split import Split
from mcg.eval.score import Scores, score, without_images
from mcg.infer.detector import Detector
from mcg.model.weights import Weights
from mcg.train.distributed.world import World


def validate(weights: Weights, split: Split, world: World) -> Scores:
    for statistics in weights.model.buffers():
        world.copy_from_leader(statistics)
    detector = Detector(weights, device=str(world.device))
    # Whole batches are dealt out, so that each image is computed just as one process would.
    batches = [
        range(len(split))[i : i + detector.batch] for i in range(0, len(split), detector.batch)
    ]

    mine = [index for batch in batches[world.rank :: world.size] for index in batch]
    with world.together():
        share = dict(zip(mine, detector.candidates(split[index] for index in mine), strict=True))
    found = {index: one for share in world.gather_on_leader(share) for index, one in share.items()}
    in_order = [found[index] for index in sorted(found)]
    return world.on_leader(lambda: score(without_images(split), in_order, detector.classes))
