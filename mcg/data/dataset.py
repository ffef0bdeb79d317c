"""Opening a data set without being told its format."""

import copy
import hashlib
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from mcg.data.formats import coco, rasters, visdrone, voc, yolo
from mcg.data.formats.base import FoundDataset
from mcg.data.formats.layout import Tree, split_name
from mcg.data.formats.yolo_config import YAML_SUFFIXES
from mcg.data.shards import plain
from mcg.data.shards.find import Shards, packed_in, shards_at, tars_in
from mcg.data.shards.format import INDEX, encode_labels
from mcg.data.shards.store import FolderStore, is_url
from mcg.data.split import UNNAMED, Split
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.images.pixel_rule import AS_IT_IS
from mcg.runtime.console import notice

__all__ = ["Dataset", "Split", "open_dataset"]

_FIRST = ("train", "val")


class Dataset:
    """Classes and named splits. Labels are read when a split is used."""

    def __init__(self, path: Path | str, found: FoundDataset) -> None:
        """`path` is a string only for a URL, which it names without its credentials."""
        self.path, self.format, self._classes = path, found.format, found.classes
        order = sorted(found.splits, key=lambda name: (name not in _FIRST, name))
        self.splits: Mapping[str, Split] = {name: found.splits[name] for name in order}

    @property
    def packed(self) -> bool:
        """Whether it is in shards, which training reads as they are."""
        return self.format in ("shards", plain.FORMAT)

    @property
    def classes(self) -> Classes:
        return self._classes if isinstance(self._classes, Classes) else self._classes.classes

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the data does.

        Shards record theirs, which covers every byte. Loose files get one from their labels and
        the lengths of their images.
        """
        digest = hashlib.sha256(repr(self.classes).encode())
        for name, split in self.splits.items():
            digest.update(name.encode())
            for sample in map(split.__getitem__, range(len(split))):  # iterating would report
                if isinstance(image := sample.image, Path):
                    length = image.stat().st_size if image.exists() else 0
                else:
                    length = len(image)
                digest.update(encode_labels(sample) + str(length).encode())
        return digest.hexdigest()

    def split(self, name: str) -> Split:
        """The split called `name`. A lone split that is not for training also answers to "val"."""
        wanted = name if name in self.splits else split_name(name) or name
        if wanted in self.splits:
            return self.splits[wanted]
        # Tars that do not say what they are for are scored whole, unless a run trained on them.
        held_out = wanted == plain.HELD_OUT or (wanted == "val" and UNNAMED not in self.splits)
        if held_out and (val := self.for_training().splits.get("val")):
            return val
        only, *others = self.splits.values()
        if others or not (wanted == "val" or only.name == UNNAMED):
            raise UserError(f"{self.path}: no split {name!r}. It has: {', '.join(self.splits)}.")
        # Shards lack a val only where one image was all there was to train on and to score.
        if only.name.startswith("train") and not self.packed:
            raise UserError(
                f"{self.path}: holds training images only. A run keeps those that it held out in "
                f"RUN/shards: give that as --data, or give --split {only.name} to score these."
            )
        if only.name != UNNAMED:
            notice(f"{self.path} holds only the split {only.name}; using that.")
        return only

    def for_training(self) -> "Dataset":
        """With a train and a val, where plain tars lack one. Packing gives other data both."""
        if self.format != plain.FORMAT:
            return self
        divided = copy.copy(self)
        divided.splits = plain.train_and_val(self.path, self.splits)
        return divided


def open_dataset(path: Path | str, cache: Path | None = None) -> Dataset:
    """Open a folder, pattern or URL of shards, a root that holds splits, or one split.

    Shards from a URL are kept under `cache`, if it is given.
    """
    if is_url(path):
        return _of_shards(shards_at(str(path), cache))
    # Not resolved: a link's own name may be what says which split it is.
    path = Path(os.path.normpath(Path(path).expanduser().absolute()))
    if shards := packed_in(path) or (not path.is_dir() and tars_in(path)):
        return _of_shards(shards)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    if found := _find_labels(path):
        return Dataset(path, found)
    # Last, since the archive that a data set came in may lie beside it.
    if shards := tars_in(path):
        return _of_shards(shards)
    raise UserError(
        f"{path}: found no images with labels. Name a folder of shards, or an unpacked data "
        "set: VisDrone (images/ and annotations/), COCO JSON, YOLO (data.yaml, or images/ "
        "and labels/), Pascal VOC XML, or GeoTIFFs with GeoJSON or GeoPackage labels."
    )


def _find_labels(path: Path) -> FoundDataset | None:
    found = None
    if path.is_dir():
        tree = Tree(path)
        if any(file.endswith("-000000.idx") and "/" not in file for file in tree.files):
            raise FolderStore(path).damaged(INDEX, "is missing or empty")
        # Where a folder holds a conversion beside the original, the richer format comes first.
        readers = (visdrone.find, yolo.find_configured, coco.find, voc.find, yolo.find)
        found = next(filter(None, (find(tree) for find in readers)), None)
    elif path.suffix.lower() == ".json":
        found = coco.find_file(path)
    elif path.suffix.lower() in YAML_SUFFIXES:
        found = yolo.find_file(path) or yolo.find(Tree(path.parent))
    return found or rasters.find(path, AS_IT_IS)


def _of_shards(shards: Shards) -> Dataset:
    dataset = Dataset(shards.path, shards.found)
    dataset.fingerprint = shards.fingerprint
    return dataset
