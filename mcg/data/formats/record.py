"""One image's labels as a JSON document, the way plain WebDataset shards hold them."""

import codecs
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from mcg.data.formats.base import IGNORED, OTHERS, Labels, declared_size
from mcg.data.formats.coco_file import Annotation, boxes_of, check_name
from mcg.data.formats.fields import TELLING, rotation_and_flag
from mcg.data.formats.text import is_set
from mcg.errors import UserError
from mcg.geometry.boxes import xywh_to_xyxy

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


class _Annotation(Annotation, kw_only=True, gc=False):
    bbox: list[float]
    category_id: Label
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
    # Lists with a value for each of `xyxy`.
    rotation: Any = None
    angle: Any = None
    theta: Any = None
    iscrowd: Any = None
    ignore: Any = None
    ignored: Any = None
    difficult: Any = None
    # What `mcg pack` adds.
    others_xyxy: tuple[Box, ...] = ()
    always_ignored: bool = False
    metres_per_pixel: float | None = None
    fingerprint: Any = None


class Record(NamedTuple):
    name: str  # empty if it gives none
    labels: Labels
    fingerprint: int | None
    metres_per_pixel: float | None


OUTLINE = msgspec.json.Decoder(Outline, strict=False)
CATEGORIES = msgspec.json.Decoder(list[Category], strict=False)
_RECORD = msgspec.json.Decoder(_Record, strict=False)
_IMAGES = msgspec.json.Decoder(_Image | list[_Image | str] | str | None, strict=False)
_FINGERPRINT = re.compile("[0-9a-f]{16}")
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


def read_record(
    content: bytes, positions: Mapping[Label, int], names: Sequence[str], place: str
) -> Record:
    """`positions` gives the class of each label, among `names`."""
    record = parse(_RECORD, document(content), place)
    image, rows = _image(record, place), list[_Annotation]()
    key = "annotations" if record.xyxy is None or record.labels is None else "xyxy"

    def box_place(box: int) -> str:
        return f"{place}: {key}[{box}]"

    if record.xyxy is not None and record.labels is not None:
        boxes = np.reshape([*record.xyxy, *record.crowd_xyxy], (-1, 4))
        labels = [*record.labels, *record.crowd_labels]
        counts = {len(record.xyxy), len(record.labels), len(record.areas or record.labels)}
        if len(counts) > 1 or len(boxes) != len(labels):
            raise UserError(f"{place}: has {len(boxes)} boxes, but not as many labels or areas.")
        crowd = [False] * len(record.xyxy) + [True] * len(record.crowd_xyxy)
        areas = record.areas
        degrees, flagged = np.zeros(len(boxes)), np.zeros(len(boxes), bool)
        lists = {name: v for name in TELLING if isinstance(v := getattr(record, name), list)}
        for box in range(len(record.xyxy)) if lists else ():
            fields = ((name, value) for name in lists for value in lists[name][box : box + 1])
            degrees[box], flagged[box] = rotation_and_flag(fields, box_place(box))
    elif record.annotations is not None:
        if len({row.image_id for row in record.annotations} - {None}) > 1:
            raise UserError(f"{place}: has the annotations of several images. Keep only its own.")
        xywh, degrees, flagged = boxes_of(rows := record.annotations, box_place)
        boxes, labels = xywh_to_xyxy(xywh), [row.category_id for row in rows]
        crowd = [is_set(row.iscrowd) for row in rows]
        sizes = zip(rows, xywh[:, 2:].prod(1).tolist(), strict=True)
        areas = [own if row.area is None else row.area for row, own in sizes]
    else:
        raise UserError(f"{place}: {NO_BOXES}.")
    if unknown := [label for label in labels if label not in positions]:
        raise UserError(f"{place}: has the class {unknown[0]!r}, which is new. Start again.")
    for box, row in enumerate(rows):
        if row.category_name is not None:
            check_name(row, positions[row.category_id], names, box_place(box))
    regions = [IGNORED] * len(record.ignored_xyxy) + [OTHERS] * len(record.others_xyxy)
    xyxy = np.vstack([boxes, np.reshape([*record.ignored_xyxy, *record.others_xyxy], (-1, 4))])
    if not np.isfinite(xyxy).all():
        raise UserError(f"{place}: has a box whose corners are not finite.")

    def padded(values: Any, kind: type) -> Any:
        return np.concatenate([np.asarray(values, kind), np.zeros(len(xyxy) - len(values), kind)])

    packed = isinstance(record.fingerprint, str) and _FINGERPRINT.fullmatch(record.fingerprint)
    found = Labels(
        xyxy,
        np.array([*map(positions.__getitem__, labels), *regions], np.int64),
        box_place,
        padded(crowd, bool),
        padded(areas, float) if areas else None,
        declared_size(record.width or image.width, record.height or image.height, place),
        place,
        image.id if record.image_id is None else record.image_id,
        padded(flagged, bool),
        padded(degrees, float),
        visdrone=bool(packed) and not record.always_ignored,
    )
    name = "" if record.name is None else str(record.name)
    return Record(name, found, int(packed[0], 16) if packed else None, record.metres_per_pixel)


def _image(record: _Record, place: str) -> _Image:
    """COCO's entry for the image, which a record may hold alone or as a list of one."""
    entry = parse(_IMAGES, record.image or record.images or b"null", place)
    entry = entry[0] if isinstance(entry, list) and len(entry) == 1 else entry
    if isinstance(entry, _Image):
        return entry
    return _Image(record.annotations[0].image_id if record.annotations else None)
