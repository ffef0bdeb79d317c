"""Parsing COCO JSON, for labels and for results. Entries become objects a batch at a time."""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import GenericAlias
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.fields import TELLING, rotation_and_flag
from mcg.data.formats.text import numbers
from mcg.detections.classes import match_names
from mcg.errors import UserError
from mcg.runtime.documents import not_text, read_bytes, too_deep
from mcg.runtime.limits import MAX_COCO_BYTES

T = TypeVar("T")
Place = Callable[[int], str]

_BATCH = 2000
_NOT_A_NUMBER = re.compile(rb"([:,\[]\s*)(?:NaN|-?Infinity)(?=\s*[,\]}])")  # as Python writes it


class Annotation(msgspec.Struct, gc=False):
    """Every field that bears on the box, the class or the image. The rest are never parsed."""

    image_id: Any = None
    file_name: Any = None
    category_id: Any = None
    category_name: Any = None
    bbox: Any = None
    bbox_mode: Any = None  # Detectron2's
    area: Any = None
    score: Any = None
    iscrowd: Any = None
    rotation: Any = None
    angle: Any = None
    theta: Any = None
    ignore: Any = None
    ignored: Any = None
    difficult: Any = None
    attributes: Any = None  # CVAT's, which may hold the rotation and the flags
    extra: Any = None  # CrowdHuman's, which may too


class Sections(msgspec.Struct):
    images: list[msgspec.Raw] | None = None
    annotations: list[msgspec.Raw] | None = None
    categories: list[msgspec.Raw] | None = None


class Boxes(NamedTuple):
    xywh: NDArray[np.float64]  # (N, 4)
    degrees: NDArray[np.float64]  # (N,)
    flagged: NDArray[np.bool_]  # (N,) marked as not to be counted


def parse(file: Path, shape: Any) -> Any:
    """The file as `shape`, or None if it has another."""
    content = read_bytes(file, MAX_COCO_BYTES)
    try:
        if not (encoding := json.detect_encoding(content)).startswith("utf-8"):
            content = content.decode(encoding).encode()
        if b"NaN" in content or b"Infinity" in content:
            content = _NOT_A_NUMBER.sub(rb"\1null", content)
        start = len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8)
        return msgspec.json.decode(memoryview(content)[start:], type=shape)
    except msgspec.ValidationError:
        return None
    except msgspec.DecodeError as error:
        byte = re.search(r" \(byte (\d+)\)", str(error))
        line = content.count(b"\n", 0, int(byte[1]) if byte else None) + 1
        cause = str(error).removeprefix("JSON is malformed: ").removesuffix(byte[0] if byte else "")
        raise UserError(
            f"{file}:{line}: not valid JSON: {cause}. "
            "Look for a trailing comma, or a file cut short."
        ) from None
    except UnicodeDecodeError as error:
        raise not_text(file, error) from None
    except RecursionError:
        raise too_deep(file) from None


def batches(
    entries: list[msgspec.Raw], shape: type[T], place: Place
) -> Iterator[tuple[list[T], Place]]:
    """Each batch, with the places of its entries. `entries` is emptied, to free its memory."""
    decode, start = msgspec.json.Decoder(GenericAlias(list, shape)).decode, 0
    entries.reverse()
    while part := entries[: -_BATCH - 1 : -1]:
        del entries[-_BATCH:]
        inside = partial(lambda first, row: place(first + row), start)
        try:
            batch = decode(b"[%s]" % b",".join(part))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            row = re.search(r"\$\[(\d+)\]", str(error))
            cause = "Save the file as UTF-8" if isinstance(error, UnicodeError) else str(error)
            if row and "Expected `object`" in cause:
                cause = "expected an object in braces"
            raise UserError(f"{inside(int(row[1]) if row else 0)}: {cause}.") from None
        yield batch, inside
        start += len(part)


def boxes_of(batch: Sequence[Annotation], place: Place) -> Boxes:
    values = []
    degrees, flagged, corners = np.zeros(len(batch)), *np.zeros((2, len(batch)), bool)
    for row, one in enumerate(batch):
        if type(one.bbox) is not list or len(one.bbox) != 4:
            raise UserError(
                f'{place(row)}: needs a "bbox" of four numbers: left, top, width, height.'
            )
        values += one.bbox
        if one.bbox_mode is not None:
            if one.bbox_mode not in (0, 1):
                raise UserError(
                    f"{place(row)}: bbox_mode {one.bbox_mode} is not supported. Use 0 or 1."
                )
            corners[row] = one.bbox_mode == 0
        odd = one.attributes or one.extra or one.rotation or one.angle or one.theta
        if odd or one.ignore or one.ignored or one.difficult:
            degrees[row], flagged[row] = rotation_and_flag(_fields(one), place(row))
    xywh = numbers(values, lambda at: place(at // 4)).reshape(-1, 4)
    xywh[corners, 2:] -= xywh[corners, :2]
    return Boxes(xywh, degrees, flagged)


def check_name(one: Annotation, label: int, names: Sequence[str], place: str) -> None:
    """Refuse a `category_name` that is another class than the number beside it."""
    if match_names([str(one.category_name)], names)[0] not in (-1, label):
        raise UserError(
            f"{place}: its category_name is {one.category_name!r}, but category "
            f"{one.category_id} is {names[label]!r}. Fix the one that is wrong."
        )


def _fields(one: Annotation) -> Iterator[tuple[object, object]]:
    # COCO's own iscrowd makes a crowd box, which is more than a flag.
    yield from ((name, getattr(one, name)) for name in TELLING if name != "iscrowd")
    for group in (one.attributes, one.extra):
        if isinstance(group, dict):
            yield from group.items()
        elif isinstance(group, list):
            yield from ((a.get("name"), a.get("value")) for a in group if isinstance(a, dict))
