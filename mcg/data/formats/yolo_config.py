"""What comes with YOLO labels: data.yaml, or a plain list of class names."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from mcg.data.formats.base import distinct
from mcg.data.formats.layout import NAME_FILES, Part, Tree, label_files
from mcg.data.formats.pairing import IMAGE_FOLDERS, ROLE_FOLDERS, is_inside, pair
from mcg.data.formats.split_names import split_name, split_of
from mcg.data.formats.text import beginning, read_lines, whole_number
from mcg.errors import UserError
from mcg.images.decode import IMAGE_SUFFIXES
from mcg.runtime import documents
from mcg.runtime.console import notice
from mcg.runtime.limits import MAX_CLASSES
from mcg.runtime.walk import suffix_of, walk

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL_NAMES = ("data.yaml", "dataset.yaml")
_SIGNATURE = re.compile(rb"^(\xef\xbb\xbf)?(names|nc)\s*:", re.MULTILINE)


@dataclass
class Config:
    file: Path
    names: dict[int, str] = field(default_factory=dict)  # by class number, in order
    document: dict[str, Any] = field(default_factory=dict)
    unfound: dict[str, str] = field(default_factory=dict)  # split: what to say when it is used

    @property
    def pose(self) -> bool:
        """Whether key points follow each box."""
        return "kpt_shape" in self.document

    def locate_splits(self) -> dict[str, Part]:
        parts = {}
        for key, value in self.document.items():
            name = split_name(key) if key.isalpha() else None
            written = [str(path) for path in (value if isinstance(value, list) else [value])]
            if not name or set(written) <= {"", "null", "~"}:
                continue
            places = [place for path in written if (place := self._resolve(path))]
            if len(places) == len(written):
                parts[name] = self._part(places)
                continue
            complaint = f"{self.file}: {key}: {', '.join(written)} is not there."
            if name.startswith("test") or "roboflow" in self.document:  # listed even when absent
                notice(f"{complaint} The split is skipped.")
            else:
                self.unfound[name] = f"{complaint} Give its path from {self.file.parent}."
        return parts

    def _resolve(self, written: str) -> Path | None:
        """Follow a path as written or, if the data has moved, by ever shorter ends of it."""
        here = self.file.parent
        path = Path(written.replace("\\", "/"))
        top = here / str(self.document.get("path", "")).replace("\\", "/")
        steps = (top / path).parts
        ends = [Path(*steps[start:]) for start in range(1, len(steps))]
        # An end that has lost the split's name could be any split's folder.
        ends = [end for end in ends if split_of(f"{end}/") or not split_of(f"{path}/")]
        moved = [here / end for end in ends if ".." not in end.parts]
        # Roboflow writes ../train/images for a folder that is beside the file.
        inside = here / path.as_posix().removeprefix("../")
        tries = [inside, here / path] if top == here else [top / path, inside]
        return next((Path(os.path.normpath(p)) for p in tries + moved if p.exists()), None)

    def _part(self, places: list[Path]) -> Part:
        images: list[str] = []
        labels: list[str] = []
        missing: list[str] = []
        twins_of = cache(lambda folder: list(_with_labels(folder, self.file.parent)))
        for place in places:
            if place.is_dir():
                files = [f"{top}/{file}" for top in twins_of(place) for file in walk(top)]
                images += [file for file in files if suffix_of(file) in IMAGE_SUFFIXES]
                texts = label_files(files, ".txt")
                labels += [file for file in texts if is_inside(file, ["labels"])] or texts
                continue
            for line, row in read_lines(place):  # a list of images
                beside = place.parent / row.replace("\\", "/")
                image = Path(os.path.normpath(beside)) if beside.exists() else self._resolve(row)
                if image is None:
                    missing.append(line)
                    continue
                images.append(str(image))
                twins = (top / f"{image.stem}.txt" for top in twins_of(image.parent))
                labels += [str(twin) for twin in twins if twin.is_file()][-1:]
        images, labels = sorted(set(images)), sorted(set(labels))
        return Part(self.file.parent, images, labels, pair(images, labels), missing)


def find_yaml(tree: Tree) -> Path | None:
    return _choose_yaml([tree.root / file for file in tree.files if _is_yaml(file)])


def find_names(tree: Tree) -> Config:
    """Look among the labels and, if they are one split of a data set, in the folders above."""
    files = [tree.root / f for f in tree.files if _is_yaml(f) or f.endswith(NAME_FILES)]
    for folder in (tree.folder, *tree.folder.parents):
        if config := _names_among(files):
            return config
        if not (split_name(folder.name) or folder.name.lower() in ROLE_FOLDERS):
            break
        files = sorted(folder.parent.iterdir())
    return Config(tree.folder)


def read_yaml(file: Path) -> Config:
    document = documents.read_yaml(file)
    if not isinstance(document, dict):
        raise UserError(f"{file}: expected the keys train, val and names.")
    names = document.get("names") or []
    count = whole_number(document.get("nc") or len(names), f"{file}: nc")
    if not names:
        names = [str(key) for key in range(min(count, MAX_CLASSES))]
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise UserError(f"{file}: names must be a list, or a mapping from numbers to names.")
    if count != len(names):
        raise UserError(f"{file}: nc is {count}, but there are {len(names)} names. Fix either.")
    numbered = {whole_number(key, f"{file}: names"): name for key, name in names.items()}
    return Config(file, distinct(dict(sorted(numbered.items()))), document)


def _names_among(files: list[Path]) -> Config | None:
    if file := _choose_yaml([file for file in files if _is_yaml(file.name)]):
        return read_yaml(file)
    lists = [
        Config(file, distinct(dict(enumerate(row for _, row in read_lines(file)))))
        for file in files
        if file.name in NAME_FILES
    ]
    for other in lists[1:]:
        if other.names != lists[0].names:
            raise UserError(f"{lists[0].file} and {other.file} name other classes. Keep one.")
    return lists[0] if lists else None


def _is_yaml(file: str) -> bool:
    return suffix_of(file) in YAML_SUFFIXES


def _choose_yaml(files: list[Path]) -> Path | None:
    def rank(file: Path) -> tuple[int, bool]:
        return len(file.parts), file.name not in _USUAL_NAMES

    files = [
        file for file in files if file.name in _USUAL_NAMES or _SIGNATURE.search(beginning(file))
    ]
    files.sort(key=rank)
    if len(files) > 1 and rank(files[0]) == rank(files[1]):
        raise UserError(f"{files[0]} and {files[1]} both describe a data set. Name the one to use.")
    return files[0] if files else None


def _with_labels(folder: Path, root: Path) -> Iterator[Path]:
    """A folder of images, then its twin, in whose path the last `images` becomes `labels`.

    Where the path has no `images`, any of its folders below `root` may.
    """
    yield folder
    above = (folder, *folder.parents)
    named = [one for one in above if one.name.lower() in IMAGE_FOLDERS][:1]
    for one in named or [one for one in above if one.parent.is_relative_to(root)]:
        tops = (top for top in one.parent.iterdir() if top.name.lower() == "labels")
        if twins := [twin for top in tops if (twin := top / folder.relative_to(one)).is_dir()]:
            yield from twins
            return
