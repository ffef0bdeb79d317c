"""Finding the images that a label file names, by paths that may be short, or another machine's."""

import os
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from urllib.parse import unquote

from mcg.data.formats.split_names import split_name, split_of
from mcg.errors import UserError
from mcg.images.decode import IMAGE_SUFFIXES
from mcg.runtime.name_index import NameIndex
from mcg.runtime.walk import suffix_of, walk


class ImageLocator:
    def __init__(self, root: Path, label_file: Path, split: str, written: Sequence[str]) -> None:
        self.root, self.label_file, self.split = root, label_file, split
        self._repeated = NameIndex(written, _file_name).shared()
        self._start = f"{root}{os.sep}"

    def find(self, written: str, place: str) -> str | None:
        """The image's path, from the root if it lies there, or None if it is missing."""
        if (direct := self.label_file.parent / written).is_file():
            return os.path.normpath(direct).removeprefix(self._start)
        steps = _steps(written)
        if not (alike := self._by_name[steps[-1]]):  # Label Studio writes addresses
            alike = self._by_name[(steps := _steps(unquote(written)))[-1]]
        ranked = sorted((rank, image) for image in alike if (rank := self._rank(image, steps)))
        if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0]:
            raise UserError(
                f"{place}: {written} could be {ranked[-2][1]} or {ranked[-1][1]}. "
                f"Give its path from {self.root}."
            )
        return ranked[-1][1] if ranked else None

    def beside(self, found: Sequence[str], shared: bool) -> list[str]:
        """Other images in the folders of those found. If `shared`, other splits may own some."""
        others, known = [], NameIndex(found)
        for start in {image[: image.rfind("/") + 1] for image in found}:
            folder = self.root / start
            own = not shared or split_of(f"{os.path.relpath(folder, self.root)}/") == self.split
            for entry in os.scandir(folder) if own and folder.is_dir() else ():
                image = suffix_of(entry.name) in IMAGE_SUFFIXES and not entry.name.startswith(".")
                if image and not known[start + entry.name]:
                    others.append(entry.path)
        return sorted(others)

    def _rank(self, image: str, written: list[str]) -> tuple[int, bool] | None:
        """How well an image of the right name fits a written path; None if it must not be taken."""
        steps = _steps(image)
        shared = sum(takewhile(bool, map(eq, steps[::-1], written[::-1])))
        if shared < min(len(steps), len(written)) and written[-1] in self._repeated:
            return None  # flight1/001.jpg does not stand in for a missing flight2/001.jpg
        split = split_of(image)
        named = split in map(split_name, written[:-1])
        if split not in (None, self.split) and not named and self.split in self._splits:
            return None  # nor train/001.jpg for val's
        return shared, split == self.split

    @cached_property
    def _images(self) -> list[str]:
        return [file for file in walk(self.root) if suffix_of(file) in IMAGE_SUFFIXES]

    @cached_property
    def _by_name(self) -> NameIndex:
        return NameIndex(self._images, _file_name)

    @cached_property
    def _splits(self) -> set[str]:
        return set(filter(None, map(split_of, self._images)))


def _file_name(path: str) -> str:
    return _steps(path)[-1]


def _steps(path: str) -> list[str]:
    """A path's parts as Windows and macOS compare them."""
    return unicodedata.normalize("NFC", path).casefold().removeprefix("./").split("/")
