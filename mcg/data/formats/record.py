"""One image's labels as a JSON document, the way plain WebDataset shards hold them."""

import codecs
from collections.abc import Mapping
from typing import TypeVar

import msgspec
import numpy as np

from mcg.data.formats.base import IGNORED, Labels, declared_size
from mcg.errors import UserError

T = TypeVar("T")

Label = int | str  # a class's number or name
Box = tuple[float, float, float, float]


class Category(msgspec.Struct, frozen=True):
    id: int
    name: str


class _Object(msgspec.Struct, gc=False):
    category_id: Label


class _Image(msgspec.Struct):
    id: int | str | None = None
    width: float | None = None
    height: float | None = None


class Outline(msgspec.Struct, gc=False):
    """A record without its boxes, which is far quicker to parse."""

    labels: list[Label] | None = None
    crowd_labels: tuple[Label, ...] = ()
    annotations: list[_Object] | None = None
    categories: msgspec.Raw = msgspec.Raw()
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    bbox: Box
    category_id: Label
    iscrowd: bool | None = False
    area: float | None = None
    image_id: int | str | None = None


class _Record(msgspec.Struct):
    xyxy: list[Box] | None = None
    labels: list[Label] | None = None
    ignored_xyxy: tuple[Box, ...] = ()
    crowd_xyxy: tuple[Box, ...] = ()
    crowd_labels: tuple[Label, ...] = ()
    areas: list[float] | None = None
    annotations: list[_Annotation] | None = None
    image: msgspec.Raw = msgspec.Raw()
    images: msgspec.Raw = msgspec.Raw()
    name: str | int | None = None
    image_id: int | str | None = None
    width: float | None = None
    height: float | None = None


OUTLINE = msgspec.json.Decoder(Outline, strict=False)
CATEGORIES = msgspec.json.Decoder(list[Category], strict=False)
_RECORD = msgspec.json.Decoder(_Record, strict=False)
_IMAGES = msgspec.json.Decoder(_Image | list[_Image | str] | str | None, strict=False)
NO_BOXES = 'needs "xyxy" and "labels", or COCO\'s "annotations". Without objects, they are []'


def parse(decoder: "msgspec.json.Decoder[T]", content: bytes | msgspec.Raw, place: str) -> T:
    try:
        return decoder.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{place}: its labels cannot be read: {error}.") from None


def document(content: bytes) -> bytes:
    """A record may also be a bare list of COCO's annotations."""
    content = content.removeprefix(codecs.BOM_UTF8).lstrip()
    return b'{"annotations":%s}' % content if content[:1] == b"[" else content


def read_record(content: bytes, positions: Mapping[Label, int], place: str) -> tuple[str, Labels]:
    """The image's name, if the record has one, and its labels. `positions` gives the classes."""
    record = parse(_RECORD, document(content), place)
    image = _image(record, place)
    if record.xyxy is not None and record.labels is not None:
        boxes = [*record.xyxy, *record.crowd_xyxy]
        labels, key = [*record.labels, *record.crowd_labels], "xyxy"
        counts = {len(record.xyxy), len(record.labels), len(record.areas or record.labels)}
        if len(counts) > 1 or len(boxes) != len(labels):
            raise UserError(f"{place}: has {len(boxes)} boxes, but not as many labels or areas.")
        crowd = [False] * len(record.xyxy) + [True] * len(record.crowd_xyxy)
        areas = record.areas and record.areas + [0.0] * len(record.crowd_xyxy)
    elif (rows := record.annotations) is not None:
        boxes = [(x, y, x + width, y + height) for x, y, width, height in (r.bbox for r in rows)]
        labels, key = [row.category_id for row in rows], "annotations"
        crowd = [bool(row.iscrowd) for row in rows]
        areas = [row.bbox[2] * row.bbox[3] if row.area is None else row.area for row in rows]
    else:
        raise UserError(f"{place}: {NO_BOXES}.")
    if unknown := [label for label in labels if label not in positions]:
        raise UserError(f"{place}: has the class {unknown[0]!r}, which is new. Start again.")
    regions = len(record.ignored_xyxy)
    xyxy = np.array([*boxes, *record.ignored_xyxy], np.float64).reshape(-1, 4)
    if not np.isfinite(xyxy).all():
        raise UserError(f"{place}: has a box whose corners are not finite.")
    return "" if record.name is None else str(record.name), Labels(
        xyxy,
        np.array([*map(positions.__getitem__, labels), *[IGNORED] * regions], np.int64),
        lambda box: f"{place}: {key}[{box}]",
        np.array(crowd + [False] * regions, bool),
        np.array(areas + [0.0] * regions) if areas else None,
        declared_size(record.width or image.width, record.height or image.height, place),
        place,
        image.id if record.image_id is None else record.image_id,
    )


def _image(record: _Record, place: str) -> _Image:
    """COCO's entry for the image, which a record may hold alone or as a list of one."""
    entry = parse(_IMAGES, record.image or record.images or b"null", place)
    entry = entry[0] if isinstance(entry, list) and len(entry) == 1 else entry
    if isinstance(entry, _Image):
        return entry
    return _Image(record.annotations[0].image_id if record.annotations else None)
