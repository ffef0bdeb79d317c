"""Write detections, one image at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePath
from typing import Literal

import numpy as np

from mcg.detections.classes import Classes
from mcg.detections.detections import Detections
from mcg.errors import UserError
from mcg.files import atomic_file
from mcg.geometry.boxes import xyxy_to_xywh

Format = Literal["visdrone", "coco", "yolo"]
Item = tuple[str, tuple[int, int], Detections]  # image name, (width, height), its detections
Row = tuple[float, float, float, float, float, int]  # xywh, score, class id

COCO_FILE, NAMES_FILE = "results.json", "classes.txt"
# Ten digits hold a float32, so the file scores as the detections do.
_VISDRONE = "%.10g,%.10g,%.10g,%.10g,%.10g,%d,-1,-1\n"
_YOLO = "%d %.10g %.10g %.10g %.10g %.10g\n"
_YOLO_LABEL = "%d %.8f %.8f %.8f %.8f\n"  # Datumaro skips a file that begins with an exponent
_COCO = '{"image_id": %s, "bbox": [%.10g, %.10g, %.10g, %.10g], "score": %.10g, "category_id": %d}'


def write_results(folder: Path, format: Format, items: Iterable[Item]) -> None:
    """Write `NAME.txt` for each image, or one `results.json` for `coco`.

    A name is the image's relative path without its extension. YOLO classes count from 0, and
    `classes.txt` names them; the other formats carry the class ids of the training data. Wrap the
    call in `mcg.files.atomic_folder` to have all the text files or none.
    """
    seen: set[PurePath] = set()
    with results_writer(folder, format) as write:
        for item in items:
            if (name := PurePath(item[0])) in seen:
                raise UserError(f"{name}: two images have this name. Rename one of them.")
            seen.add(name)
            write(item)


@contextmanager
def results_writer(folder: Path, format: Format) -> Iterator[Callable[[Item], None]]:
    """As `write_results`, but it yields a function that takes items, whose names must differ."""
    folder.mkdir(parents=True, exist_ok=True)
    unnamed = format == "yolo"

    def checked(item: Item) -> None:
        nonlocal unnamed
        name, _, found = item
        if (path := PurePath(name)).is_absolute() or ".." in path.parts:
            raise UserError(f"{name}: an image's name must stay inside the results folder.")
        if format == "yolo" and f"{name}.txt".lower() == NAMES_FILE:
            raise UserError(f"{name}: {NAMES_FILE} holds the class names. Rename this image.")
        if unnamed:
            write_names(folder / NAMES_FILE, found.classes)
            unnamed = False
        write(item)

    def text(item: Item) -> None:
        name, size, found = item
        lines = yolo_text(found, size) if format == "yolo" else _visdrone_text(found)
        new_file(folder, f"{name}.txt").write_text(lines, encoding="utf-8")

    with _coco_writer(folder / COCO_FILE) if format == "coco" else nullcontext(text) as write:
        yield checked


def new_file(folder: Path, name: str) -> Path:
    """The path of `name` in `folder`, with the folders that lead to it made."""
    path = folder / name
    if "/" in name:
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_names(path: Path, classes: Classes) -> None:
    lines = (" ".join(name.splitlines()) + "\n" for name in classes.names)
    path.write_text("".join(lines), encoding="utf-8")


def yolo_text(found: Detections, size: tuple[int, int], scores: bool = True) -> str:
    width, height = size
    line, values = (_YOLO, 6) if scores else (_YOLO_LABEL, 5)
    return "".join(
        line
        % (label, (x + w / 2) / width, (y + h / 2) / height, w / width, h / height, score)[:values]
        for x, y, w, h, score, label in _rows(found, range(len(found.classes)))
    )


def _visdrone_text(found: Detections) -> str:
    return "".join([_VISDRONE % row for row in _rows(found, found.classes.ids)])


def _rows(found: Detections, ids: Sequence[int]) -> Iterator[Row]:
    # The VisDrone toolkit takes rows in file order.
    order = np.argsort(-found.scores, kind="stable")
    numbers = [ids[label] for label in found.labels[order].tolist()]
    xywh = xyxy_to_xywh(found.xyxy[order])
    return zip(*xywh.T.tolist(), found.scores[order].tolist(), numbers, strict=True)


@contextmanager
def _coco_writer(path: Path) -> Iterator[Callable[[Item], None]]:
    separator = "\n"

    def write(item: Item) -> None:
        nonlocal separator
        image, found = json.dumps(item[0]), item[2]
        if entries := [_COCO % (image, *row) for row in _rows(found, found.classes.ids)]:
            file.write(separator + ",\n".join(entries))
            separator = ",\n"

    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("[")
        yield write
        file.write("\n]\n")
