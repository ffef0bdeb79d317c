"""The `coco` protocol as pycocotools itself computes it, as a reference."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mcg.eval.coco import summarise
from mcg.eval.curves import Metrics
from mcg.eval.tables import Boxes, Found, Objects


def evaluate(found: Found, objects: Objects, image_keys: Sequence[Any], classes: int) -> Metrics:
    image_ids = np.argsort(np.argsort(np.array(image_keys), kind="stable"))

    def index(boxes: Boxes, **extra: Any) -> COCO:
        columns = {
            "id": np.arange(len(boxes)) + 1,  # pycocotools reads an id of 0 as "unmatched"
            "image_id": image_ids[boxes.images],
            "category_id": boxes.labels,
            "bbox": boxes.xywh,
            **extra,
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        coco = COCO()
        coco.dataset = {
            "images": [{"id": i} for i in range(len(image_ids))],
            "categories": [{"id": k} for k in range(classes)],
            "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
        }
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        job = COCOeval(
            index(objects, area=objects.areas, iscrowd=objects.crowd),
            index(found, area=found.xywh[:, 2] * found.xywh[:, 3], score=found.scores),
            "bbox",
        )
        job.evaluate()
        job.accumulate()
    precision, recall = (
        np.where(job.eval[name] < 0, np.nan, job.eval[name]) for name in ("precision", "recall")
    )
    return summarise(precision[..., -1].transpose(3, 2, 0, 1), recall.transpose(2, 1, 0, 3))
