"""Results as COCO JSON: a list of detections, or a whole COCO file whose boxes have scores."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mcg.data.formats.coco import read_json
from mcg.data.formats.text import numbers
from mcg.data.sample import Sample
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.eval.results.rows import ImageNames, Rows

_ENTRY = '{"image_id": 1, "category_id": 1, "bbox": [left, top, width, height], "score": 0.9}'


def read_coco(file: Path, samples: Sequence[Sample]) -> Rows:
    entries, file_names, classes = _open(file)
    find = cache(_image_finder(file, samples))

    def place(row: int) -> str:
        return f"{file}: detection {row + 1}"

    images: list[int] = []
    values: list[Any] = []
    for row, entry in enumerate(entries):
        try:
            named = entry["image_id"]
            image = find(file_names.get(named, named))
            left, top, width, height = entry["bbox"]
            values += (left, top, width, height, entry["score"], entry["category_id"])
        except KeyError as error:
            raise UserError(f"{place(row)}: has no {error}. Each is like {_ENTRY}.") from None
        except (TypeError, ValueError):
            raise UserError(f"{place(row)}: is not like {_ENTRY}.") from None
        if image is None:
            known = samples[0].name if samples[0].image_id is None else samples[0].image_id
            raise UserError(
                f"{place(row)}: image {file_names.get(named, named)!r} is not in this split, "
                f"whose first is {known!r}. Check --split, and give as --data the labels that the "
                "results were made for."
            )
        images.append(image)
    table = numbers(values, lambda at: place(at // 6)).reshape(-1, 6)
    return Rows(np.array(images, np.int64), table[:, :4], table[:, 4], table[:, 5], place, classes)


def _open(file: Path) -> tuple[list[Any], dict[Any, str], Classes | None]:
    """The detections and, from a whole COCO file, its own names for images and classes."""
    content = read_json(file)
    if isinstance(content, list):
        return content, {}, None
    try:
        names = {int(one["id"]): str(one["name"]) for one in content["categories"]}
        file_names = {image["id"]: image["file_name"] for image in content["images"]}
        return list(content["annotations"]), file_names, Classes((*names.values(),), (*names,))
    except (KeyError, TypeError, ValueError):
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
