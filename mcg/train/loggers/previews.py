"""Validation images with their detections drawn."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from mcg.data.sample import Sample
from mcg.eval.report.pictures import reduced_image
from mcg.eval.score import Scores
from mcg.geometry.boxes import xywh_to_xyxy
from mcg.images.draw import draw_boxes

COUNT, LONGEST_SIDE = 4, 960


def previews(samples: Sequence[Sample], scores: Scores) -> dict[str, Image.Image]:
    """Evenly spread over the split, with the boxes at or above the scores' threshold."""
    names, seen, drawn = [one.name for one in scores.per_class], scores.diagnosis, {}
    for index in np.linspace(0, len(samples) - 1, min(COUNT, len(samples)), dtype=int).tolist():
        sample = samples[index]
        image = reduced_image(sample, LONGEST_SIDE)
        parts = [found[found.rows_of(index)] for found in (seen.hits, seen.false_alarms)]
        xyxy = xywh_to_xyxy(np.concatenate([part.xywh for part in parts]))
        labels = np.concatenate([part.labels for part in parts])
        drawn[f"val/{index}"] = draw_boxes(image, xyxy * image.width / sample.width, labels, names)
    return drawn
