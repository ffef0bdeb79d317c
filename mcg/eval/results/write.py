"""Write detections, one image at a time."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Literal

import numpy as np

from mcg.data.detections import Detections
from mcg.errors import UserError
from mcg.eval.tables import to_xywh
from mcg.files import atomic_file

Format = Literal["visdrone", "coco", "yolo"]
Item = tuple[str, tuple[int, int], Detections]  # image name, (width, height), its detections
Row = tuple[list[float], float, int]  # box, score, class id

COCO_FILE = "results.json"


def write_results(folder: Path, format: Format, items: Iterable[Item]) -> None:
    """Write `NAME.txt` for each image, or one `results.json` for `coco`.

    A name is the image's relative path without its extension. Wrap the call in
    `mcg.files.atomic_folder` to have all the text files or none.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if format == "coco":
        _write_coco(folder / COCO_FILE, _distinct(items))
        return
    line = {"visdrone": _visdrone_line, "yolo": _yolo_line}[format]
    for name, size, detections in _distinct(items):
        path = folder / f"{name}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(line(row, size) for row in _rows(detections)), encoding="utf-8")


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
    ids = [detections.classes.ids[label] for label in best_first.labels]
    return zip(to_xywh(best_first.xyxy).tolist(), best_first.scores.tolist(), ids, strict=True)


def _numbers(values: Iterable[float], separator: str) -> str:
    # Ten digits hold a float32, so the file scores as the detections do.
    return separator.join(f"{value:.10g}" for value in values)


def _visdrone_line(row: Row, size: tuple[int, int]) -> str:
    xywh, score, class_id = row
    return f"{_numbers([*xywh, score], ',')},{class_id},-1,-1\n"


def _yolo_line(row: Row, size: tuple[int, int]) -> str:
    (x, y, w, h), score, class_id = row
    width, height = size
    values = [(x + w / 2) / width, (y + h / 2) / height, w / width, h / height, score]
    return f"{class_id} {_numbers(values, ' ')}\n"


def _write_coco(path: Path, items: Iterable[Item]) -> None:
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("[")
        separator = "\n"
        for name, _, detections in items:
            image = json.dumps(name)
            for xywh, score, class_id in _rows(detections):
                file.write(
                    f'{separator}{{"image_id": {image}, "category_id": {class_id}, '
                    f'"bbox": [{_numbers(xywh, ", ")}], "score": {score:.10g}}}'
                )
                separator = ",\n"
        file.write("\n]\n")
