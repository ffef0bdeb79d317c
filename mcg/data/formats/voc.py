"""Pascal VOC: an XML file an image, with corners in pixels."""

import re
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mcg.data.formats import visdrone
from mcg.data.formats.base import FoundDataset, Labels, PairedSplit, Vocabulary, declared_size
from mcg.data.formats.layout import Part, Tree, key_of, labelled, split_name
from mcg.data.formats.text import numbers, read_bytes, read_lines
from mcg.data.problems import Problems
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.runtime.walk import suffix_of

_IMAGE_SET = re.compile(r"(.*/)?imagesets/(?:main/)?([a-z]+)\.txt", re.IGNORECASE)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Vocabulary(Vocabulary):
    """VOC lists no classes, so they are the names that the objects of all splits have."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts

    def collect(self) -> Classes:
        files = (part.root / file for part in self.parts for file in part.labels)
        names = {name for file in files for name in _names(file, _parse(file))}
        if names == set(visdrone.CLASSES.names):  # so that VisDrone results keep their meaning
            return visdrone.CLASSES
        return Classes(tuple(sorted(names)), tuple(range(1, len(names) + 1)))

    @cached_property
    def labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes.names)}


class VocSplit(PairedSplit):
    def __init__(self, name: str, part: Part, vocabulary: _Vocabulary) -> None:
        super().__init__(name, part)
        self.vocabulary = vocabulary

    def read_labels(self, source: str, size: tuple[int, int], problems: Problems) -> Labels:
        file = self.root / source
        document = _parse(file)
        labels = [self.vocabulary.labels[name] for name in _names(file, document)]
        boxes = (element.find("bndbox") for element in document.iter("object"))
        texts = ["" if box is None else box.findtext(c, "") for box in boxes for c in _CORNERS]
        corners = numbers(texts, lambda at: f"{_place(file, at // 4)}, <{_CORNERS[at % 4]}>")
        width, height = (document.findtext(f"size/{s}", "").strip() for s in ("width", "height"))
        return Labels(
            corners.reshape(-1, 4),
            np.array(labels, np.int64),
            lambda box: _place(file, box),
            size=declared_size(width, height, f"{file}: <size>"),
            place=str(file),
        )


def find(tree: Tree) -> FoundDataset | None:
    parts = tree.parts(".xml")
    if not any(part.paired for part in parts.values()):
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
    images = {key_of(file) for file in whole.images}
    labels = {key_of(file) for file in whole.labels}
    sets["other"] = (images | labels).difference(*sets.values())
    return labelled(
        {
            name: Part(
                whole.root,
                [file for file in whole.images if key_of(file) in keys],
                [file for file in whole.labels if key_of(file) in keys],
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
            f"{file}:{error.position[0]}: not valid XML ({error}). Mend it, and save it as UTF-8."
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


def _place(file: Path, box: int) -> str:
    return f"{file}: object {box + 1}"
