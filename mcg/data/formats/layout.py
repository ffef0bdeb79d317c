"""How a folder of images and labels is laid out, and cut into splits."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcg.data.formats.pairing import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    ROLE_FOLDERS,
    folder_of,
    is_inside,
    pair,
    steps_of,
)
from mcg.data.formats.split_names import lone_split, split_name, split_of, splits_of
from mcg.data.split import UNNAMED
from mcg.images.decode import IMAGE_SUFFIXES, sample_names
from mcg.runtime.console import notice
from mcg.runtime.walk import suffix_of, walk

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

_NOT_LABELS = re.compile(
    r"(^|/)(readme[^/]*|licen[cs]e\.txt|classes\.txt|.*\.aux\.xml)$", re.IGNORECASE
)


def label_files(files: Iterable[str], suffix: str) -> list[str]:
    return [file for file in files if suffix_of(file) == suffix and not _NOT_LABELS.search(file)]


def names_of(images: Sequence[str], root: Path) -> list[str]:
    """Sample names, from the folder of the split's images: `mcg predict` on it gives the same."""
    if not images:
        return []

    def paths() -> Iterator[str]:
        return (os.path.normpath(os.path.join(root, image)) for image in images)  # noqa: PTH118

    common = Path(os.path.commonpath({path.rpartition("/")[0] or "." for path in paths()}))
    inside = (folder for folder in (common, *common.parents) if folder.is_relative_to(root))
    tops = (f for f in inside if f.name.lower() in IMAGE_FOLDERS or split_name(f.name))
    return sample_names(paths(), next(tops, common))


@dataclass(frozen=True)
class Part:
    """The files of one split, as paths from `root`."""

    root: Path
    images: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    pairs: dict[str, list[str]] = field(default_factory=dict)  # as `pair` gives them
    missing: Sequence[str] = ()  # places that list an image which is not there


class Tree:
    """The files of a data set's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = self.root = folder
        self.files = walk(folder)
        self.any_folder = False  # whether labels may lie in a folder of any name
        role = next((f for f in (folder, folder.parent) if f.name.lower() in ROLE_FOLDERS), None)
        kinds = {suffix_of(file) for file in self.files}
        if role and not (kinds & IMAGE_SUFFIXES and kinds & {".txt", ".xml", ".json"}):
            # Half of a split, such as images/val: the other half is in a folder beside it.
            self.root = role.parent
            others = IMAGE_FOLDERS if role.name.lower() in LABEL_FOLDERS else LABEL_FOLDERS
            halves = [
                half / folder.relative_to(role)
                for half in sorted(self.root.iterdir())
                if half == role or half.name.lower() in others
            ]
            self.files = [
                f"{half.relative_to(self.root)}/{file}"
                for half in halves
                if half.is_dir()
                for file in walk(half)
            ]

    @cached_property
    def images(self) -> list[str]:
        return [file for file in self.files if suffix_of(file) in IMAGE_SUFFIXES]

    def parts(self, suffix: str, folders: Collection[str] = LABEL_FOLDERS) -> dict[str, Part]:
        """The splits' images, with the label files that have `suffix`.

        Those in `folders` come first, then those beside their images.
        """
        files, elsewhere = label_files(self.files, suffix), LABEL_FOLDERS.difference(folders)
        listed = [file for file in files if is_inside(file, folders)]
        others = [f for f in files if not is_inside(f, folders) and not is_inside(f, elsewhere)]
        pairs = pair(self.images, listed) if listed else {}
        if others:
            taken = {folder_of(image) for images in pairs.values() for image in images}
            free = [image for image in self.images if folder_of(image) not in taken]
            places = set(map(folder_of, free))
            anywhere = self.any_folder and not pairs
            pairs |= pair(free, [file for file in others if anywhere or folder_of(file) in places])
        used = set(map(folder_of, pairs))  # text files anywhere else are notes and lists
        return self.cut(listed + [file for file in others if folder_of(file) in used], pairs)

    def cut(self, labels: list[str], pairs: dict[str, list[str]]) -> dict[str, Part]:
        paired = {image for images in pairs.values() for image in images}
        homes = set(map(_home, paired))
        splits = splits_of(homes)

        def split(file: str) -> str:
            if (home := _home(file)) in splits:
                return splits[home] or UNNAMED
            above = (home[:at] for at in range(len(home), 0, -1))
            return next(filter(None, map(splits.get, above)), None) or split_of(file) or UNNAMED

        parts: dict[str, Part] = defaultdict(lambda: Part(self.root))
        for label in labels:
            part = parts[split(pairs[label][0] if label in pairs else label)]
            part.labels.append(label)
            if label in pairs:
                part.pairs[label] = pairs[label]
        # Previews and masks are no background images.
        folders = {(folder_of(i), folder_of(label)) for label in pairs for i in pairs[label]}
        starts = tuple({_top(*both) for both in folders})
        for image in self.images:
            part = parts[split(image)]
            if not part.pairs or is_inside(image, IMAGE_FOLDERS) or image.startswith(starts):
                part.images.append(image)
        if (rest := parts.pop(UNNAMED, None)) and rest.labels:
            parts[self.name_rest([name for name in parts if parts[name].labels])] = rest
        return dict(parts)

    def name_rest(self, splits: Collection[str]) -> str:
        """What to call the labelled images that lie in no split's folder."""
        if any(name.startswith("train") for name in splits):
            return "other"
        return "train" if splits else lone_split(self.root.name) or UNNAMED


def _home(file: str) -> tuple[str, ...]:
    return steps_of(folder_of(file))


def _top(images: str, labels: str) -> str:
    """How the paths of a data set's images begin, given one folder of them and its labels'."""
    folders, theirs = images.split("/") if images else [], labels.split("/")
    roles = [at for at, name in enumerate(folders) if name.lower() in IMAGE_FOLDERS]
    apart = [at for at, name in enumerate(folders) if theirs[at : at + 1] != [name]]
    return "".join(f"{name}/" for name in folders[: (roles[-1:] or apart or [-1])[0] + 1])


def labelled(parts: dict[str, Part]) -> dict[str, Part]:
    """Leave out splits with no labels at all, such as a challenge's test images."""
    for name, part in parts.items():
        if part.images and not part.labels:
            notice(f"{name}: {len(part.images):,} images and no labels; the split is skipped.")
    return {name: part for name, part in parts.items() if part.labels}
