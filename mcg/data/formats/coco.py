"""COCO: a JSON file a split, with boxes as left, top, width, height in pixels."""

import gc
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.base import (
    Entry,
    FoundDataset,
    Labels,
    RawSplit,
    Vocabulary,
    declared_size,
    distinct,
)
from mcg.data.formats.layout import LABEL_FOLDERS, Tree, names_of, split_name, split_of
from mcg.data.formats.locate import ImageLocator
from mcg.data.formats.text import begins_like, not_text, number, read_bytes, whole_number
from mcg.data.problems import Problem, Problems
from mcg.data.split import UNNAMED
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.images.decode import Header
from mcg.runtime.console import notice
from mcg.runtime.limits import MAX_COCO_BYTES

_SIGNATURE = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_USUAL_NAME = re.compile(r"(instances_\w+|_annotations\.coco|train|val|valid|test)\.json")
_NOT_BOXES = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_")  # COCO's own


class _Image(NamedTuple):
    id: int | str
    file_name: str
    place: str
    size: tuple[int, int] | None
    rows: NDArray[np.float64]  # (N, 8) position in the file, left, top, w, h, label, crowd, area


class _Vocabulary(Vocabulary):
    """The categories of all splits, matched by name."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def collect(self) -> Classes:
        ids: dict[str, int] = {}
        for file in self.files:
            for key, name in _categories(file, read_json(file)).items():
                if name not in ids:
                    ids[name] = max(ids.values()) + 1 if key in ids.values() else key
                if ids[name] != key:
                    notice(f"{file}: {name!r} is category {key} here; results call it {ids[name]}.")
        names = sorted(ids, key=ids.__getitem__)
        return Classes(tuple(names), tuple(ids[name] for name in names))


class CocoSplit(RawSplit):
    def __init__(self, name: str, file: Path, root: Path, vocabulary: _Vocabulary) -> None:
        self.name, self.file, self.root, self.vocabulary = name, file, root, vocabulary
        self._labels_only = False

    def list_entries(self, problems: Problems) -> list[Entry]:
        images = self._read_images(problems)
        locator = ImageLocator(
            self.root, self.file, self.name, [image.file_name for image in images]
        )
        paths = [locator.find(image.file_name, image.place) for image in images]
        if images and not any(paths) and all(image.size for image in images):
            # Enough to score a results file, which is how labels are often passed around.
            self._labels_only = True
            paths = [image.file_name for image in images]
            problems.add(Problem.LABELS_ONLY, str(self.file), count=len(images))
        found: dict[str, _Image] = {}
        for path, image in zip(paths, images, strict=True):
            if path is None:
                problems.add(Problem.MISSING_IMAGE, f"{image.place} ({image.file_name})")
            elif (first := found.setdefault(path, image)) is not image:
                raise UserError(
                    f"{image.place}: {path} is already the image with id {first.id}. List it once."
                )
        for path in locator.beside(found, shared=len(self.vocabulary.files) > 1):
            problems.add(Problem.UNLABELLED_IMAGE, path)
        return list(map(Entry, names_of(list(found), self.root), found, found.values()))

    def header(self, entry: Entry) -> Header:
        return Header(entry.source.size, 1, "", "") if self._labels_only else super().header(entry)

    def read_labels(self, source: _Image, size: tuple[int, int], problems: Problems) -> Labels:
        rows, left, top, width, height, labels, crowd, areas = source.rows.T
        return Labels(
            np.column_stack([left, top, left + width, top + height]),
            labels.astype(np.int64),
            lambda box: f"{self.file}: annotations[{rows[box]:.0f}]",
            crowd != 0,
            areas,
            source.size,
            source.place,
            source.id,
        )

    def _read_images(self, problems: Problems) -> list[_Image]:
        document = read_json(self.file)
        names = self.vocabulary.classes.names
        labels = {key: names.index(name) for key, name in _categories(self.file, document).items()}
        rows = defaultdict(list)
        for row, (place, annotation) in enumerate(_items(self.file, document, "annotations")):
            rows[_image_id(annotation, "image_id", place)].append(
                (row, *_box(annotation, labels, place))
            )
        images: dict[int | str, _Image] = {}
        for place, image in _items(self.file, document, "images"):
            key = _image_id(image, "id", place)
            if key in images:
                raise UserError(f"{place}: id {key} is used twice. Give each image its own.")
            images[key] = _Image(
                key if isinstance(image["id"], float) else image["id"],
                str(_field(image, "file_name", place)).replace("\\", "/"),
                place,
                declared_size(image.get("width"), image.get("height"), place),
                np.array(rows.pop(key, []), np.float64).reshape(-1, 8),
            )
        for orphans in rows.values():
            place = f"{self.file}: annotations[{orphans[0][0]}]"
            problems.add(Problem.ORPHAN_BOX, place, count=len(orphans))
        return list(images.values())


def find(tree: Tree) -> FoundDataset | None:
    files = [tree.root / file for file in tree.files if file.lower().endswith(".json")]
    files = [file for file in files if not _NOT_BOXES.match(file.name)]
    sure = {file for file in files if begins_like(file, _SIGNATURE)}
    by_split = defaultdict(list)
    for file in files:
        # An empty val.json beside a good train.json is an error, not a stray file.
        if file in sure or (sure and _USUAL_NAME.fullmatch(file.name)):
            by_split[_split_of(file, tree.root)].append(file)
    if len(by_split) > 1:
        for file in by_split.pop(UNNAMED, []):  # as a rule, what the others were cut from
            notice(f"{file}: its name does not say which split it is; it is left out.")
    for name, (file, *rivals) in by_split.items():
        if rivals:
            raise UserError(
                f"{file} and {rivals[0]} both label the split {name}. Name the file to use."
            )
    return _found({name: file for name, (file,) in by_split.items()}, tree.root)


def find_file(file: Path) -> FoundDataset | None:
    root = file.parents[file.parent.name.lower() in LABEL_FOLDERS]
    return _found({_split_of(file, root): file}, root)


def _found(by_split: dict[str, Path], root: Path) -> FoundDataset | None:
    # Results are scored on val, so its ids win where files disagree.
    vocabulary = _Vocabulary(
        [by_split[name] for name in sorted(by_split, key=lambda n: n != "val")]
    )
    splits = {name: CocoSplit(name, file, root, vocabulary) for name, file in by_split.items()}
    return FoundDataset("coco", vocabulary, splits) if splits else None


def _split_of(file: Path, root: Path) -> str:
    folder = split_of(str(file.relative_to(root))) or split_name(root.name)
    return split_name(file.stem) or folder or UNNAMED


def _categories(file: Path, document: dict[str, Any]) -> dict[int, str]:
    names: dict[int, str] = {}
    for place, category in _items(file, document, "categories"):
        key = whole_number(_field(category, "id", place), place)
        name = str(_field(category, "name", place)).strip()
        if names.setdefault(key, name) != name:
            raise UserError(f"{place}: id {key} is used twice. Give each category its own.")
    # Roboflow adds a category 0 that is only the others' supercategory.
    children = [c for c in document["categories"] if c.get("supercategory") == names.get(0, 0)]
    if children and len(children) == len(names) - 1 and all(c["id"] != 0 for c in children):
        annotations = _items(file, document, "annotations")
        if all(annotation.get("category_id") != 0 for _, annotation in annotations):
            del names[0]
    return distinct(names)


def _box(annotation: dict[str, Any], labels: dict[int, int], place: str) -> tuple[float, ...]:
    bbox = annotation.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise UserError(f'{place}: needs a "bbox" of four numbers: left, top, width, height.')
    left, top, width, height = (number(value, place) for value in bbox)
    category = whole_number(_field(annotation, "category_id", place), place)
    if category not in labels:
        raise UserError(f'{place}: category {category} is not among "categories". Add it there.')
    crowd = number(annotation.get("iscrowd") or 0, place)
    area = annotation.get("area")
    area = width * height if area is None else number(area, place)
    return left, top, width, height, labels[category], crowd, area


def _image_id(item: dict[str, Any], key: str, place: str) -> int | str:
    """In the form in which 7, 7.0 and "7" are one image."""
    value = _field(item, key, place)
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"0|[1-9]\d{0,30}", value) else value
    return value if isinstance(value, int) else whole_number(value, place)


def read_json(file: Path) -> dict[str, Any]:
    # The collector would search millions of new objects for cycles, which triples the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return json.loads(read_bytes(file, MAX_COCO_BYTES))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{file}:{error.lineno}: not valid JSON at column {error.colno}: {error.msg}. "
            "Look for a trailing comma, or a file cut short."
        ) from None
    except UnicodeDecodeError as error:
        raise not_text(file, error) from None
    finally:
        if collecting:
            gc.enable()


def _items(file: Path, document: Any, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(document, dict) or not isinstance(document.get(key), list):
        raise UserError(f'{file}: has no list "{key}", which COCO labels need.')
    for row, item in enumerate(document[key]):
        place = f"{file}: {key}[{row}]"
        if not isinstance(item, dict):
            raise UserError(f"{place}: expected an object in braces.")
        yield place, item


def _field(item: dict[str, Any], key: str, place: str) -> Any:
    if item.get(key) is None:
        raise UserError(f'{place}: has no "{key}".')
    return item[key]
