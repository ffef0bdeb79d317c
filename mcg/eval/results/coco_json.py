"""Results as COCO JSON: a list of detections, or a whole COCO file whose boxes have scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mcg.data.formats.coco_file import Annotation, Sections, batches, boxes_of, parse
from mcg.data.formats.text import numbers
from mcg.data.sample import Sample
from mcg.detections.classes import Classes, match_names
from mcg.errors import UserError
from mcg.eval.results.rows import ImageNames, Rows
from mcg.geometry.boxes import around_rotated, xywh_to_xyxy, xyxy_to_xywh

_ENTRY = '{"image_id": 1, "category_id": 1, "bbox": [left, top, width, height], "score": 0.9}'


def read_coco(file: Path, samples: Sequence[Sample]) -> Rows:
    """Where a detection has a name beside a number, for its image or its class, the name counts."""
    entries, file_names, classes = _open(file)
    find = cache(_image_finder(file, samples))

    def place(row: int) -> str:
        return f"{file}: detection {row + 1}"

    images: list[int] = []
    names: list[Any] = []
    tables = [np.zeros((0, 7))]
    for batch, inside in batches(entries, Annotation, place):
        for row, one in enumerate(batch):
            named = one.file_name or one.image_id
            if None in (named, one.bbox, one.score, one.category_id) or type(named) in (list, dict):
                raise UserError(f"{inside(row)}: {_lacking(one)} Each is like {_ENTRY}.")
            if (image := find(named := file_names.get(named, named))) is None:
                raise _stranger(inside(row), named, samples[0])
            images.append(image)
        names += [one.category_name for one in batch]
        xywh, degrees, _ = boxes_of(batch, inside)
        scores = numbers([one.score for one in batch], inside)
        ids = numbers([one.category_id for one in batch], inside)
        tables.append(np.column_stack([xywh, scores, ids, degrees]))
    table = np.vstack(tables)
    xywh, (scores, ids, degrees) = table[:, :4], table[:, 4:].T
    if degrees.any():
        xywh = xyxy_to_xywh(around_rotated(xywh_to_xyxy(xywh), degrees))
    # Tools that know no names write the number again.
    named = all(isinstance(name, str) for name in names) and not all(map(str.isdecimal, names))
    rows = Rows(np.array(images, np.int64), xywh, scores, ids, place, classes)
    if named and classes:
        used = sorted(set(names))
        labels = dict(zip(used, match_names(used, classes.names), strict=True))
        listed = [
            classes.ids[labels[name]] if labels[name] >= 0 else key
            for name, key in zip(names, ids, strict=True)
        ]
        return replace(rows, ids=np.array(listed, np.float64))
    return replace(rows, names=names) if named else rows


def _lacking(one: Annotation) -> str:
    keys = ("image_id", "bbox", "score", "category_id")
    return f"has no {next((key for key in keys if getattr(one, key) is None), 'image_id')!r}."


def _stranger(place: str, named: object, first: Sample) -> UserError:
    known = first.name if first.image_id is None or isinstance(named, str) else first.image_id
    return UserError(
        f"{place}: image {named!r} is not in this split, whose first is {known!r}. Check --split, "
        "and give as --data the labels that the results were made for."
    )


def _open(file: Path) -> tuple[list[msgspec.Raw], dict[Any, str], Classes | None]:
    """The detections and, from a whole COCO file, its own names for images and classes."""
    content = parse(file, list[msgspec.Raw] | Sections)
    if isinstance(content, list):
        return content, {}, None
    try:
        categories, images = (
            map(msgspec.json.decode, x) for x in (content.categories, content.images)
        )
        names = {int(one["id"]): str(one["name"]) for one in categories}
        file_names = {image["id"]: image["file_name"] for image in images}
        return content.annotations[:], file_names, Classes((*names.values(),), (*names,))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise UserError(f"{file}: holds no COCO results, which are a list of {_ENTRY}.") from None


def _image_finder(file: Path, samples: Sequence[Sample]) -> Callable[[Any], int | None]:
    names = ImageNames(samples)
    by_id = {s.image_id: image for image, s in enumerate(samples) if s.image_id is not None}
    # Where the labels give no ids, exporters turn a name like 000042 into the id 42.
    by_id = by_id or {int(s.name): image for image, s in enumerate(samples) if s.name.isdecimal()}

    def find(image_id: Any) -> int | None:
        if image_id in by_id or not isinstance(image_id, str):
            return by_id.get(image_id)
        image = names.find(image_id, f"{file}: image {image_id!r}")
        return by_id.get(int(image_id)) if image is None and image_id.isdecimal() else image

    return find
