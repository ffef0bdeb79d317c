"""Pascal VOC: an XML file an image, with corners in pixels."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mcg.data.formats import visdrone
from mcg.data.formats.base import (
    FoundDataset,
    Labels,
    PairedSplit,
    Vocabulary,
    declared_size,
)
from mcg.data.formats.fields import TELLING, rotation_and_flag
from mcg.data.formats.layout import Part, Tree, labelled
from mcg.data.formats.pairing import key_of
from mcg.data.formats.split_names import split_name
from mcg.data.formats.text import number, numbers, read_lines
from mcg.data.problems import Problems
from mcg.detections.classes import Classes, name_key
from mcg.errors import UserError
from mcg.runtime.documents import read_bytes
from mcg.runtime.walk import suffix_of

_IMAGE_SET = re.compile(r"(.*/)?imagesets/(?:main/)?([a-z]+)\.txt", re.IGNORECASE)
_VALUES = ("xmin", "ymin", "xmax", "ymax", "rotation")


class _Vocabulary(Vocabulary):
    """VOC lists no classes, so they are the names that the objects of all splits have."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts

    def collect(self) -> Classes:
        files = (part.root / file for part in self.parts for file in part.labels)
        uses = Counter(name for file in files for name in _names(file, _parse(file)))
        # Of a class's spellings, the commonest.
        names = sorted({name_key(name): name for name, _ in uses.most_common()[::-1]}.values())
        unscored = visdrone.unscored_among(names)
        known = dict(zip(visdrone.CLASSES.names, visdrone.CLASSES.ids, strict=True)) | unscored
        ids = {name_key(name): number for name, number in known.items()}
        keys = set(map(name_key, names))
        if keys == set(ids) or (unscored and keys < set(ids)):
            names.sort(key=lambda name: ids[name_key(name)])  # VisDrone results keep their meaning
            return Classes(tuple(names), tuple(ids[name_key(name)] for name in names))
        return Classes(tuple(names), tuple(range(1, len(names) + 1)))

    @cached_property
    def labels(self) -> dict[str, int]:
        return {name_key(name): label for label, name in enumerate(self.classes.names)}


class VocSplit(PairedSplit):
    def __init__(self, name: str, part: Part, vocabulary: _Vocabulary) -> None:
        super().__init__(name, part)
        self.vocabulary = vocabulary

    def read_labels(self, source: str, size: tuple[int, int], problems: Problems) -> Labels:
        file = self.root / source
        document = _parse(file)
        labels = [self.vocabulary.labels[name_key(name)] for name in _names(file, document)]
        texts: list[str | float | None] = []
        flagged = np.zeros(len(labels), bool)
        for at, element in enumerate(document.iter("object")):
            place = _place(file, at)
            *corners, radians = _box(element, place)
            degrees, flagged[at] = rotation_and_flag(_fields(element), place)
            texts += [*corners, degrees if radians is None else math.degrees(float(radians))]
        values = numbers(texts, lambda at: f"{_place(file, at // 5)}, <{_VALUES[at % 5]}>")
        width, height = (document.findtext(f"size/{s}", "").strip() for s in ("width", "height"))
        return Labels(
            values.reshape(-1, 5)[:, :4],
            np.array(labels, np.int64),
            lambda box: _place(file, box),
            size=declared_size(width, height, f"{file}: <size>"),
            place=str(file),
            flagged=flagged,
            degrees=values[4::5],
        )


def find(tree: Tree) -> FoundDataset | None:
    parts = tree.parts(".xml")
    if not any(part.pairs for part in parts.values()):
        return None
    parts = labelled(parts)
    if len(parts) == 1:
        parts = _image_sets(tree, *parts.values()) or parts
    vocabulary = _Vocabulary(list(parts.values()))
    splits = {name: VocSplit(name, part, vocabulary) for name, part in parts.items()}
    return FoundDataset("voc", vocabulary, splits)


def _image_sets(tree: Tree, whole: Part) -> dict[str, Part]:
    """Cut a folder into the splits that ImageSets/Main lists, and `other` for the rest."""
    sets: dict[str, set[str]] = {}
    for match in filter(None, map(_IMAGE_SET.fullmatch, tree.files)):
        if name := split_name(match[2]):
            rows = (row.replace("\\", "/") for _, row in read_lines(tree.root / match[0]))
            stems = (row[:-4] if suffix_of(row) in (".jpg", ".png") else row for row in rows)
            sets.setdefault(name, set()).update(key_of(f"{match[1] or ''}{s}.xml") for s in stems)
    if "train" in sets and "val" in sets:
        sets.pop("trainval", None)
    elif "trainval" in sets and "train" not in sets:
        sets["train"] = sets.pop("trainval") - sets.get("val", set())
    if not sets:
        return {}
    partners = {image: label for label, found in whole.pairs.items() for image in found}
    image_keys = {file: key_of(partners.get(file, file)) for file in whole.images}
    images = set(image_keys.values())
    labels = {key_of(file) for file in whole.labels}
    sets["other"] = (images | labels).difference(*sets.values())
    return labelled(
        {
            name: Part(
                whole.root,
                [file for file, key in image_keys.items() if key in keys],
                [file for file in whole.labels if key_of(file) in keys],
                {file: found for file, found in whole.pairs.items() if key_of(file) in keys},
                missing=sorted(keys - images - labels),
            )
            for name, keys in sets.items()
        }
    )


def _parse(file: Path) -> ElementTree.Element:
    try:
        document = ElementTree.fromstring(read_bytes(file))
    except ElementTree.ParseError as error:
        raise UserError(
            f"{file}:{error.position[0]}: not valid XML ({error}). Fix it, and save it as UTF-8."
        ) from None
    except (ValueError, LookupError) as error:  # an encoding that the parser lacks
        raise UserError(f"{file}:1: {error}. Save it as UTF-8.") from None
    if document.tag != "annotation":
        raise UserError(f"{file}: starts with <{document.tag}>, where VOC has <annotation>.")
    return document


def _names(file: Path, document: ElementTree.Element) -> list[str]:
    names = [element.findtext("name", "").strip() for element in document.iter("object")]
    if "" in names:
        raise UserError(f"{_place(file, names.index(''))}: has no <name>.")
    return names


def _fields(element: ElementTree.Element) -> Iterator[tuple[object, object]]:
    """An object's children, with those of its box and CVAT's attributes among them."""
    for child in element:
        if child.tag == "attributes":
            yield from ((one.findtext("name"), one.findtext("value")) for one in child)
        for one in child if child.tag == "bndbox" else [child]:
            if one.tag.lower() in TELLING:
                yield one.tag, one.text


def _box(element: ElementTree.Element, place: str) -> Sequence[str | float | None]:
    """Its corners, then its rotation in radians if its shape has one."""
    shape, boxes = element.find("robndbox"), element.findall("bndbox")
    if shape is not None and shape.find("cx") is not None:  # roLabelImg's
        names = ("cx", "cy", "w", "h", "angle")
        x, y, w, h, angle = (number(shape.findtext(name), f"{place}, <{name}>") for name in names)
        return x - w / 2, y - h / 2, x + w / 2, y + h / 2, angle
    if shape is None and not boxes:
        shape = element.find("polygon")
    if shape is not None:
        xs, ys = ([number(e.text, place) for e in shape.iter() if e.tag[0] == a] for a in "xy")
        if xs and ys:
            return min(xs), min(ys), max(xs), max(ys), 0
    if len(boxes) > 1:
        raise UserError(f"{place}: has {len(boxes)} <bndbox>. Give each an <object> of its own.")
    return [*map((boxes[0] if boxes else element).findtext, _VALUES[:4]), None]


def _place(file: Path, box: int) -> str:
    return f"{file}: object {box + 1}"
