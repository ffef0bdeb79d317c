"""COCO: a JSON file a split, with boxes as left, top, width, height in pixels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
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
from mcg.data.formats.coco_file import (
    Annotation,
    Place,
    Sections,
    batches,
    boxes_of,
    check_name,
    parse,
)
from mcg.data.formats.layout import Tree, names_of
from mcg.data.formats.locate import ImageLocator
from mcg.data.formats.pairing import LABEL_FOLDERS
from mcg.data.formats.split_names import lone_split, split_name, split_of
from mcg.data.formats.text import beginning, numbers, whole_number
from mcg.data.problems import Problem, Problems
from mcg.data.split import UNNAMED
from mcg.detections.classes import Classes, match_names
from mcg.errors import UserError
from mcg.geometry.boxes import xywh_to_xyxy
from mcg.images.decode import Header
from mcg.runtime.console import notice
from mcg.runtime.name_index import NameIndex

T = TypeVar("T")

_SECTION = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_USUAL_NAME = re.compile(r"(instances_\w+|_annotations\.coco|train|val|valid|test)\.json")
_NOT_BOXES = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_")  # COCO's own
_ROW = np.dtype(
    [
        ("xywh", "f8", 4),
        ("area", "f8"),
        ("degrees", "f4"),
        ("image", "i4"),
        ("label", "i4"),
        ("crowd", "?"),
        ("flagged", "?"),
    ]
)


class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    width: Any = None
    height: Any = None


class _Category(msgspec.Struct):
    id: Any = None
    name: Any = None
    supercategory: Any = None


class _Categories(msgspec.Struct):
    categories: list[msgspec.Raw] | None = None


class _Table(NamedTuple):
    ids: list[int | str]  # of the images
    sizes: NDArray[np.int32]  # (images, 2), or zeros where the file gives none
    rows: NDArray[Any]  # the annotations in file order
    order: NDArray[np.int32]  # their positions, by image
    starts: NDArray[np.int64]  # (images + 1,) into `order`


class _Vocabulary(Vocabulary):
    """The categories of all splits, matched by name."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.labels: dict[Path, dict[int, int]] = {}  # by file and category id

    def collect(self) -> Classes:
        ids: dict[str, int] = {}
        spelt: dict[Path, dict[int, str]] = {}
        for file in self.files:
            own, known = _categories(file), list(ids)
            spelt[file] = {}
            for (key, name), at in zip(
                own.items(), match_names([*own.values()], known), strict=True
            ):
                name = spelt[file][key] = known[at] if at >= 0 else name
                if name not in ids:
                    ids[name] = max(ids.values()) + 1 if known and key in ids.values() else key
                if ids[name] != key:
                    notice(f"{file}: {name!r} is category {key} here; results call it {ids[name]}.")
        labels = {name: label for label, name in enumerate(sorted(ids, key=ids.__getitem__))}
        self.labels = {f: {key: labels[n] for key, n in own.items()} for f, own in spelt.items()}
        return Classes(tuple(labels), tuple(ids[name] for name in labels))


class CocoSplit(RawSplit):
    _table: _Table

    def __init__(self, name: str, file: Path, root: Path, vocabulary: _Vocabulary) -> None:
        self.name, self.file, self.root, self.vocabulary = name, file, root, vocabulary
        self._labels_only = False

    def list_entries(self, problems: Problems) -> list[Entry]:
        self._table, written = self._read_table(problems)
        paths, positions = self._locate(written, problems)
        del written
        return list(map(Entry, names_of(paths, self.root), paths, positions))

    def _locate(self, written: list[str], problems: Problems) -> tuple[list[str], Sequence[int]]:
        """The paths of the images that are there, and their positions in the file."""
        place = _places(self.file, "images")
        locator = ImageLocator(self.root, self.file, self.name, written)
        paths = [locator.find(name, place(at)) or "" for at, name in enumerate(written)]
        if written and not any(paths) and self._table.sizes.all():
            # Enough to score a results file, which is how labels are often passed around.
            self._labels_only, paths = True, written
            problems.add(Problem.LABELS_ONLY, str(self.file), count=len(written))
        if twice := NameIndex(paths).shared() - {""}:
            first = paths.index(path := min(twice))
            raise UserError(
                f"{place(paths.index(path, first + 1))}: {path} is already the image with id "
                f"{self._table.ids[first]}. List it once."
            )
        there = np.fromiter(map(bool, paths), bool, len(paths))
        problems.add_rows(Problem.MISSING_IMAGE, ~there, lambda at: f"{place(at)} ({written[at]})")
        paths = list(filter(None, paths))
        for path in locator.beside(paths, shared=len(self.vocabulary.files) > 1):
            problems.add(Problem.UNLABELLED_IMAGE, path)
        return paths, np.flatnonzero(there).tolist()

    def header(self, entry: Entry) -> Header:
        size = self._size(entry.source) if self._labels_only else None
        return Header(size, 1, "", "") if size else super().header(entry)

    def read_labels(self, source: int, size: tuple[int, int], problems: Problems) -> Labels:
        ids, _, rows, order, starts = self._table
        positions = order[starts[source] : starts[source + 1]]
        rows = rows[positions]
        return Labels(
            xywh_to_xyxy(rows["xywh"]),
            rows["label"].astype(np.int64),
            lambda box: f"{self.file}: annotations[{positions[box]}]",
            rows["crowd"],
            rows["area"],
            self._size(source),
            f"{self.file}: images[{source}]",
            ids[source],
            rows["flagged"],
            rows["degrees"].astype(np.float64),
        )

    def _size(self, at: int) -> tuple[int, int] | None:
        width, height = self._table.sizes[at].tolist()
        return (width, height) if width else None

    def _read_table(self, problems: Problems) -> tuple[_Table, list[str]]:
        """With the images' file names."""
        classes, sections = self.vocabulary.classes, parse(self.file, Sections)
        ids, written = list[int | str](), list[str]()
        sizes = np.zeros((len(sections.images or ()), 2), np.int32)
        positions: dict[int | str, int] = {}
        for batch, place in _section(self.file, sections, "images", _Image):
            for at, image in enumerate(batch):
                key, here = _image_id(image.id, "id", place, at), place(at)
                if positions.setdefault(key, len(ids)) != len(ids):
                    raise UserError(f"{here}: id {key} is used twice. Give each image its own.")
                size = declared_size(image.width, image.height, here) or (0, 0)
                sizes[len(ids)] = [min(side, 2**31 - 1) for side in size]
                ids.append(key if isinstance(image.id, float) else image.id)
                written.append(str(_field(image, "file_name", here)).replace("\\", "/"))
        rows, start = np.empty(len(sections.annotations or ()), _ROW), 0
        for boxes, place in _section(self.file, sections, "annotations", Annotation):
            part, start = rows[start : start + len(boxes)], start + len(boxes)
            keys = (_image_id(one.image_id, "image_id", place, at) for at, one in enumerate(boxes))
            part["image"] = [positions.get(key, -1) for key in keys]
            part["xywh"], part["degrees"], part["flagged"] = boxes_of(boxes, place)
            part["label"] = _labels(boxes, self.vocabulary.labels[self.file], classes, place)
            part["crowd"] = numbers([one.iscrowd or 0 for one in boxes], place) != 0
            areas = zip(boxes, part["xywh"][:, 2:].prod(1).tolist(), strict=True)
            part["area"] = numbers(
                [own if one.area is None else one.area for one, own in areas], place
            )
        problems.add_rows(Problem.ORPHAN_BOX, rows["image"] < 0, _places(self.file, "annotations"))
        order = np.argsort(rows["image"], kind="stable").astype(np.int32)
        starts = np.searchsorted(rows["image"][order], np.arange(len(ids) + 1))
        return _Table(ids, sizes, rows, order, starts), written


def label_files(tree: Tree) -> list[Path]:
    files = [tree.root / file for file in tree.files if file.lower().endswith(".json")]
    files = [file for file in files if not _NOT_BOXES.match(file.name)]
    sure = set(filter(_is_coco, files))
    # An empty val.json beside a good train.json is an error, not a stray file.
    return [file for file in files if file in sure or (sure and _USUAL_NAME.fullmatch(file.name))]


def find(tree: Tree) -> FoundDataset | None:
    by_split = defaultdict(list)
    for file in (files := label_files(tree)):
        by_split[_split_of(file, tree.root)].append(file)
    if len(by_split) > 1 and UNNAMED in by_split:
        if "val" not in by_split and not any(name.startswith("train") for name in by_split):
            by_split = defaultdict(list, {UNNAMED: files})  # flights, one of them called a test
        else:
            for file in by_split.pop(UNNAMED):  # as a rule, what the others were cut from
                notice(f"{file}: its name does not say which split it is; it is skipped.")
    for name, (file, *rivals) in by_split.items():
        if rivals:
            raise UserError(
                f"{file} and {rivals[0]} both label the split {name}. Name the file to use."
            )
    return _found({name: file for name, (file,) in by_split.items()}, tree.root)


def find_file(file: Path) -> FoundDataset | None:
    root = file.parents[file.parent.name.lower() in LABEL_FOLDERS]
    return _found({_split_of(file, root): file}, root)


def _is_coco(file: Path) -> bool:
    """Other tools' small files may hold one of the sections, as Label Studio's notes.json does."""
    start = beginning(file)
    enough = 1 if len(start) < file.stat().st_size or _USUAL_NAME.fullmatch(file.name) else 2
    return len(set(_SECTION.findall(start))) >= enough


def _found(by_split: dict[str, Path], root: Path) -> FoundDataset | None:
    # Results are scored on val, so its ids win where files disagree.
    vocabulary = _Vocabulary(
        [by_split[name] for name in sorted(by_split, key=lambda n: n != "val")]
    )
    splits = {name: CocoSplit(name, file, root, vocabulary) for name, file in by_split.items()}
    return FoundDataset("coco", vocabulary, splits) if splits else None


def _split_of(file: Path, root: Path) -> str:
    folder = split_of(str(file.relative_to(root))) or lone_split(root.name)
    return split_name(file.stem) or folder or UNNAMED


def _categories(file: Path) -> dict[int, str]:
    names: dict[int, str] = {}
    parents = []
    for batch, place in _section(file, parse(file, _Categories), "categories", _Category):
        for at, category in enumerate(batch):
            key = whole_number(_field(category, "id", place(at)), place(at))
            name = str(_field(category, "name", place(at))).strip()
            if names.setdefault(key, name) != name:
                raise UserError(f"{place(at)}: id {key} is used twice. Give each category its own.")
            parents.append((key, category.supercategory))
    # Roboflow adds a category 0 that is only the others' supercategory.
    children = [key for key, parent in parents if parent == names.get(0, 0)]
    if children and len(children) == len(names) - 1 and 0 not in children:
        annotations = _section(file, parse(file, Sections), "annotations", Annotation)
        if all(one.category_id != 0 for batch, _ in annotations for one in batch):
            del names[0]
    return distinct(names)


def _labels(
    batch: list[Annotation], labels: dict[int, int], classes: Classes, place: Place
) -> list[int]:
    found = []
    for at, one in enumerate(batch):
        if type(key := one.category_id) is not int:
            key = whole_number(_field(one, "category_id", place(at)), place(at))
        if key not in labels:
            raise UserError(f'{place(at)}: category {key} is not among "categories". Add it there.')
        found.append(labels[key])
        if one.category_name not in (None, classes.names[found[-1]]):
            check_name(one, found[-1], classes.names, place(at))
    return found


def _image_id(value: Any, key: str, place: Place, at: int) -> int | str:
    """In the form in which 7, 7.0 and "7" are one image."""
    if value is None:
        raise UserError(f'{place(at)}: has no "{key}".')
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"0|[1-9]\d{0,30}", value) else value
    return value if isinstance(value, int) else whole_number(value, place(at))


def _section(
    file: Path, sections: object, key: str, shape: type[T]
) -> Iterator[tuple[list[T], Place]]:
    if (entries := getattr(sections, key, None)) is None:
        raise UserError(f'{file}: has no list "{key}", which COCO labels need.')
    return batches(entries, shape, _places(file, key))


def _places(file: Path, key: str) -> Place:
    start = f"{file}: {key}"
    return lambda row: f"{start}[{row}]"


def _field(item: msgspec.Struct, key: str, place: str) -> Any:
    if (value := getattr(item, key)) is None:
        raise UserError(f'{place}: has no "{key}".')
    return value
