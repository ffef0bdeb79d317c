"""Images with their hits, misses and false alarms, which the page draws over them as SVG."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.eval.summary import Evaluation
from mcg.eval.tables import Found, Objects
from mcg.geometry.boxes import xyxy_to_xywh
from mcg.images.decode import load_image

LONGEST_SIDE = 1600
JPEG_QUALITY = 80


@dataclass(frozen=True)
class Mark:
    xywh: list[float]
    label: str


@dataclass(frozen=True)
class Verdict:
    """What one detector made of an image."""

    detector: str
    hits: list[Mark]
    misses: list[Mark]
    false_alarms: list[Mark]


@dataclass(frozen=True)
class Picture:
    name: str
    width: int  # of the original image, whose pixels the marks are in
    height: int
    jpeg_base64: str
    ignored_xywh: list[list[float]]
    views: list[Verdict]


def picture(samples: Sequence[Sample], image: int, evaluations: Sequence[Evaluation]) -> Picture:
    sample = samples[image]
    return Picture(
        sample.name,
        sample.width,
        sample.height,
        base64.b64encode(_jpeg(sample)).decode(),
        xyxy_to_xywh(sample.ignored_xyxy).tolist(),
        [_view(one, image) for one in evaluations],
    )


def reduced_image(sample: Sample, longest_side: int) -> Image.Image:
    scale = longest_side / max(sample.width, sample.height)
    shown = math.ceil(sample.width * scale), math.ceil(sample.height * scale)
    try:
        pixels = load_image(sample.image, sample.name, shown, sample.pixel_rule)
    except UserError:  # results are scored from labels alone, so an image may be absent or broken
        pixels = Image.new("RGB", (1, 1), "gray")
    pixels.thumbnail((longest_side, longest_side))
    return pixels


def _jpeg(sample: Sample) -> bytes:
    jpeg = io.BytesIO()
    reduced_image(sample, LONGEST_SIDE).save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return jpeg.getvalue()


def _view(evaluation: Evaluation, image: int) -> Verdict:
    def marks(boxes: Found | Objects) -> list[Mark]:
        boxes = boxes[boxes.rows_of(image)]
        labels = [evaluation.scores.per_class[k].name for k in boxes.labels]
        if isinstance(boxes, Found):
            labels = [f"{name} {s:.2f}" for name, s in zip(labels, boxes.scores, strict=True)]
        return list(map(Mark, boxes.xywh.round(1).tolist(), labels))

    seen = evaluation.scores.diagnosis
    return Verdict(
        evaluation.setting.detector, marks(seen.hits), marks(seen.misses), marks(seen.false_alarms)
    )
