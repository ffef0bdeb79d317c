"""Finding the images that a label file names, by paths that may be short, or another machine's."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path

from mcg.data.formats.split_names import split_name, split_of
from mcg.errors import UserError
from mcg.images.decode import IMAGE_SUFFIXES
from mcg.runtime.walk import suffix_of, walk


class ImageLocator:
    def __init__(self, root: Path, label_file: Path, split: str, written: Sequence[str]) -> None:
        self.root, self.label_file, self.split = root, label_file, split
        self.uses = Counter(_steps(path)[-1] for path in written)

    def find(self, written: str, place: str) -> str | None:
        """The image's absolute path, or None if it is missing."""
        if (direct := self.label_file.parent / written).is_file():
            return os.path.normpath(direct)
        steps = _steps(written)
        ranked = sorted(
            (rank, image)
            for image in self._images.get(steps[-1], [])
            if (rank := self._rank(image, steps))
        )
        if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0]:
            raise UserError(
                f"{place}: {written} could be {ranked[-2][1]} or {ranked[-1][1]}. "
                f"Give its path from {self.root}."
            )
        return str(self.root / ranked[-1][1]) if ranked else None

    def beside(self, found: Collection[str], shared: bool) -> list[str]:
        """Other images in the folders of those found. If `shared`, other splits may own some."""
        folders = {Path(image).parent for image in found}
        return sorted(
            str(file)
            for folder in folders
            if folder.is_dir()
            and (not shared or split_of(f"{os.path.relpath(folder, self.root)}/") == self.split)
            for file in folder.iterdir()
            if suffix_of(file.name) in IMAGE_SUFFIXES
            and not file.name.startswith(".")
            and str(file) not in found
        )

    def _rank(self, image: str, written: list[str]) -> tuple[int, bool] | None:
        """How well an image of the right name fits a written path; None if it must not be taken."""
        steps = _steps(image)
        shared = sum(takewhile(bool, map(eq, steps[::-1], written[::-1])))
        if shared < min(len(steps), len(written)) and self.uses[written[-1]] > 1:
            return None  # flight1/001.jpg does not stand in for a missing flight2/001.jpg
        split = split_of(image)
        named = split in map(split_name, written[:-1])
        if split not in (None, self.split) and not named and self.split in self._splits:
            return None  # nor train/001.jpg for val's
        return shared, split == self.split

    @cached_property
    def _images(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for file in walk(self.root):
            if suffix_of(file) in IMAGE_SUFFIXES:
                by_name[_steps(file)[-1]].append(file)
        return by_name

    @cached_property
    def _splits(self) -> set[str]:
        images = (image for namesakes in self._images.values() for image in namesakes)
        return set(filter(None, map(split_of, images)))


def _steps(path: str) -> list[str]:
    """A path's parts as Windows and macOS compare them."""
    return unicodedata.normalize("NFC", path).casefold().removeprefix("./").split("/")
