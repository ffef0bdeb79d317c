"""How folders of images and labels are laid out: which split a file is in, and whose partner it is.

One rule covers `val/images/a.jpg`, `images/val/a.jpg` and `val/a.jpg`: take the folders that only
say "images" or "labels" out of two paths, and partners are left with the same key, `val/a`.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from mcg.data.split import UNNAMED
from mcg.images.decode import IMAGE_SUFFIXES, sample_names
from mcg.runtime.console import notice
from mcg.runtime.walk import suffix_of, walk

IMAGE_FOLDERS = frozenset({"images", "jpegimages", "imgs"})
LABEL_FOLDERS = frozenset({"annotations", "labels", "xmls"})
ROLE_FOLDERS = IMAGE_FOLDERS | LABEL_FOLDERS
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

_NOT_LABELS = re.compile(
    r"(^|/)(readme[^/]*|licen[cs]e\.txt|classes\.txt|.*\.aux\.xml)$", re.IGNORECASE
)
_SPLIT = re.compile(
    r"(?:^|[-_ .])(trainval|train|val|test(?:set)?[-_ ]?(?:dev|challenge)|test)(?:ing|id|idation)?"
    r"(?:[-_ .]?(?:\d+|set|data|images|labels|annotations|coco))*$"
)


@lru_cache(maxsize=1024)
def split_name(name: str) -> str | None:
    """The plain name of `valid`, `val2017`, `VisDrone2019-DET-val` and the like, or None."""
    match = _SPLIT.search(name.lower())
    return re.sub(r"test.*(dev|challenge)", r"test-\1", match[1]) if match else None


def split_of(file: str) -> str | None:
    """The split whose folder a file is in: train for train/wind-test/ and for wind-test/train/."""
    folders = [folder for folder in file.split("/")[:-1] if split_name(folder)]
    plain = [folder for folder in folders if folder.lower().startswith(("train", "val", "test"))]
    return split_name(plain[0] if plain else folders[-1]) if folders else None


def key_of(file: str) -> str:
    *folders, name = file.split("/")
    kept = [folder for folder in folders if folder.lower() not in ROLE_FOLDERS]
    # macOS and Linux spell an accented letter differently.
    return unicodedata.normalize("NFC", "/".join([*kept, name.rpartition(".")[0]]))


def is_inside(file: str, folders: Collection[str]) -> bool:
    return any(folder in folders for folder in file.lower().split("/")[:-1])


def label_files(files: Iterable[str], suffix: str) -> list[str]:
    return [file for file in files if suffix_of(file) == suffix and not _NOT_LABELS.search(file)]


def names_of(images: Sequence[str], root: Path) -> list[str]:
    """Sample names, from the folder of the split's images: `mcg predict` on it gives the same."""
    if not images:
        return []
    paths = [os.path.normpath(root / image) for image in images]
    common = Path(os.path.commonpath({path.rpartition("/")[0] or "." for path in paths}))
    inside = (folder for folder in (common, *common.parents) if folder.is_relative_to(root))
    tops = (f for f in inside if f.name.lower() in IMAGE_FOLDERS or split_name(f.name))
    return sample_names(paths, next(tops, common))


@dataclass(frozen=True)
class Part:
    """The files of one split, as paths from `root`."""

    root: Path
    images: Sequence[str]
    labels: Sequence[str]
    missing: Sequence[str] = ()  # places that list an image which is not there

    @property
    def paired(self) -> bool:
        """Whether any label file has an image."""
        return not set(map(key_of, self.labels)).isdisjoint(map(key_of, self.images))


class Tree:
    """The files of a data set's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = self.root = folder
        self.files = walk(folder)
        role = next((f for f in (folder, folder.parent) if f.name.lower() in ROLE_FOLDERS), None)
        kinds = {suffix_of(file) for file in self.files}
        if role and not (kinds & IMAGE_SUFFIXES and kinds & {".txt", ".xml", ".json"}):
            # Half of a split, such as images/val: the other half is in a folder beside it.
            self.root = role.parent
            halves = [
                half / folder.relative_to(role)
                for half in sorted(self.root.iterdir())
                if half.name.lower() in ROLE_FOLDERS
            ]
            self.files = [
                f"{half.relative_to(self.root)}/{file}"
                for half in halves
                if half.is_dir()
                for file in walk(half)
            ]

    def parts(self, suffix: str, folders: Collection[str] = LABEL_FOLDERS) -> dict[str, Part]:
        """The splits that have label files with `suffix`, in `folders` or beside their images."""
        parts = {}
        for name, files in self._by_split().items():
            images = [file for file in files if suffix_of(file) in IMAGE_SUFFIXES]
            images = [file for file in images if is_inside(file, IMAGE_FOLDERS)] or images
            candidates = label_files(files, suffix)
            labels = [file for file in candidates if is_inside(file, folders)]
            if not labels:
                places = {image.rpartition("/")[0] for image in images}
                labels = [file for file in candidates if file.rpartition("/")[0] in places]
                if not Part(self.root, images, labels).paired:
                    labels = []  # notes and lists
            parts[name] = Part(self.root, images, labels)
        rest = parts.pop(UNNAMED, None)
        if rest and rest.labels:
            named = any(part.labels for part in parts.values())
            parts["other" if named else split_name(self.root.name) or UNNAMED] = rest
        return parts

    def _by_split(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for file in self.files:
            groups[split_of(file) or UNNAMED].append(file)
        return groups


def labelled(parts: dict[str, Part]) -> dict[str, Part]:
    """Leave out splits with no labels at all, such as a challenge's test images."""
    for name, part in parts.items():
        if part.images and not part.labels:
            notice(f"{name}: {len(part.images):,} images and no labels; the split is left out.")
    return {name: part for name, part in parts.items() if part.labels}
