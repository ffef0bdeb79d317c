"""Write detections, one image at a time."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Literal

import numpy as np

from mcg.detections.detections import Detections
from mcg.errors import UserError
from mcg.files import atomic_file
from mcg.geometry.boxes import xyxy_to_xywh

Format = Literal["visdrone", "coco", "yolo"]
Item = tuple[str, tuple[int, int], Detections]  # image name, (width, height), its detections
Row = tuple[float, float, float, float, float, int]  # xywh, score, class id

COCO_FILE = "results.json"
# Ten digits hold a float32, so the file scores as the detections do.
_VISDRONE = "%.10g,%.10g,%.10g,%.10g,%.10g,%d,-1,-1\n"
_YOLO = "%d %.10g %.10g %.10g %.10g %.10g\n"
_COCO = '{"image_id": %s, "bbox": [%.10g, %.10g, %.10g, %.10g], "score": %.10g, "category_id": %d}'


def write_results(folder: Path, format: Format, items: Iterable[Item]) -> None:
    """Write `NAME.txt` for each image, or one `results.json` for `coco`.

    A name is the image's relative path without its extension. Wrap the call in
    `mcg.files.atomic_folder` to have all the text files or none.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if format == "coco":
        _write_coco(folder / COCO_FILE, _distinct(items))
        return
    text = {"visdrone": _visdrone_text, "yolo": _yolo_text}[format]
    for name, size, detections in _distinct(items):
        path = folder / f"{name}.txt"
        if "/" in name:
            path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text(_rows(detections), size), encoding="utf-8")


def _distinct(items: Iterable[Item]) -> Iterator[Item]:
    seen = set()
    for item in items:
        name = PurePath(item[0])
        if name.is_absolute() or ".." in name.parts:
            raise UserError(f"{name}: an image's name must stay inside the results folder.")
        if name in seen:
            raise UserError(f"{name}: two images have this name. Rename one of them.")
        seen.add(name)
        yield item


def _rows(detections: Detections) -> Iterator[Row]:
    # The VisDrone toolkit takes rows in file order.
    best_first = detections[np.argsort(-detections.scores, kind="stable")]
    ids = [detections.classes.ids[label] for label in best_first.labels.tolist()]
    return zip(
        *xyxy_to_xywh(best_first.xyxy).T.tolist(), best_first.scores.tolist(), ids, strict=True
    )


def _visdrone_text(rows: Iterable[Row], size: tuple[int, int]) -> str:
    return "".join([_VISDRONE % row for row in rows])


def _yolo_text(rows: Iterable[Row], size: tuple[int, int]) -> str:
    width, height = size
    return "".join(
        _YOLO % (class_id, (x + w / 2) / width, (y + h / 2) / height, w / width, h / height, score)
        for x, y, w, h, score, class_id in rows
    )


def _write_coco(path: Path, items: Iterable[Item]) -> None:
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("[")
        separator = "\n"
        for name, _, detections in items:
            image = json.dumps(name)
            if entries := [_COCO % (image, *row) for row in _rows(detections)]:
                file.write(separator + ",\n".join(entries))
                separator = ",\n"
        file.write("\n]\n")
