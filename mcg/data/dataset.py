"""Opening a data set and detecting its format."""

import copy
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mcg.data.formats.base import FoundDataset, hinting
from mcg.data.formats.find import FORMATS, find_labels
from mcg.data.formats.split_names import split_name
from mcg.data.relabel import Relabel
from mcg.data.sample import Sample
from mcg.data.shards import plain
from mcg.data.shards.find import Shards, packed_in, shards_at, tars_in
from mcg.data.shards.format import encode_labels
from mcg.data.shards.store import is_url
from mcg.data.split import UNNAMED, Split
from mcg.data.views import Changed
from mcg.detections.class_map import ClassesLike, ClassMap
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.images.decode import load_deep
from mcg.images.pixel_rule import AS_IT_IS, PixelRule
from mcg.runtime.console import notice

__all__ = ["Dataset", "Split", "open_dataset"]

_FIRST = ("train", "val")


class Dataset:
    """Classes and named splits. Labels are read when a split is used."""

    def __init__(
        self,
        path: Path | str,
        found: FoundDataset,
        class_map: ClassMap | None = None,
        pixel_rule: PixelRule = AS_IT_IS,
        stored_fingerprint: str | None = None,
    ) -> None:
        """`path` is a string only for a URL, which it names without its credentials."""
        self.path, self.format, self.hint, self._found = path, found.format, found.hint, found
        self.class_map, self.pixel_rule = class_map, pixel_rule
        self._stored_fingerprint = stored_fingerprint

    @property
    def packed(self) -> bool:
        """Whether it is in shards, which training reads as they are."""
        return self.format in ("shards", plain.FORMAT)

    @property
    def classes(self) -> Classes:
        return self._relabel.classes

    @property
    def listed_classes(self) -> Classes:
        """As its files list them: before `--classes`, and with any that mean "do not count"."""
        with hinting(self.hint):
            classes = self._found.classes
            return classes if isinstance(classes, Classes) else classes.classes

    @cached_property
    def splits(self) -> Mapping[str, Split]:
        names = sorted(self._found.splits, key=lambda name: (name not in _FIRST, name))
        splits = {name: self._found.splits[name] for name in names}
        relabel = self._relabel if self._relabel.changes_labels else None
        if relabel is None and self.pixel_rule == AS_IT_IS:
            return splits
        change = partial(_changed, relabel, self.pixel_rule)
        return {name: Changed(split, change) for name, split in splits.items()}

    @cached_property
    def _relabel(self) -> Relabel:
        listed = self.listed_classes
        relabel = Relabel.standard(listed)
        relabel = relabel.then(self.class_map) if self.class_map else relabel
        for line in relabel.summary(listed):
            notice(line)
        return relabel

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the data does.

        Shards record theirs, which covers every byte. Loose files get one from their labels and
        the lengths of their images.
        """
        if self._stored_fingerprint:
            return self._stored_fingerprint
        digest = hashlib.sha256(repr(self.classes).encode())
        for name, split in self.splits.items():
            digest.update(name.encode())
            for sample in map(split.__getitem__, range(len(split))):  # iterating would report
                if isinstance(image := sample.image, Path):
                    length = image.stat().st_size if image.exists() else 0
                else:
                    length = len(image)
                # Without what 0.2.0 did not read, since its runs have recorded the result.
                sample = replace(sample, always_ignored=False, others_xyxy=sample.xyxy[:0])
                digest.update(encode_labels(sample) + str(length).encode())
        return digest.hexdigest()

    def with_pixel_range(self) -> "Dataset":
        """With one range for its 16-bit or floating-point images, fitted to the training ones."""
        stored = self._found.pixel_rule
        if self.pixel_rule.low is not None or self.pixel_rule == stored:
            return self
        split = self.splits.get("train") or next(iter(self.splits.values()))
        rule = self.pixel_rule.fitted(_deep_images(split, self.pixel_rule))
        return self if rule == self.pixel_rule else self.changed(self.class_map, rule)

    def changed(self, class_map: ClassMap | None, rule: PixelRule) -> "Dataset":
        """The same files, with other classes or another pixel rule."""
        changed = Dataset(self.path, self._found, class_map, rule, self._stored_fingerprint)
        if class_map == self.class_map and "_relabel" in vars(self):
            changed._relabel = self._relabel  # or its notices would come twice
        return changed

    def as_listed(self) -> "Dataset":
        """With every listed name as a class, which is how runs from before 0.3.0 read it."""
        dataset = self.changed(None, self.pixel_rule)
        dataset._relabel = Relabel.keeping(self.listed_classes)
        return dataset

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
        if only.name.startswith("train") and not self.packed:
            raise UserError(
                f"{self.path}: holds training images only. Give --split {only.name} to score them."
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


def open_dataset(
    path: Path | str,
    cache: Path | None = None,
    *,
    classes: ClassesLike | None = None,
    bands: str | Sequence[int] | None = None,
) -> Dataset:
    """Open a data set in any format that mcg reads.

    Args:
        path: A folder, pattern or URL of shards, a root that holds splits, or one split.
        cache: A folder in which to keep shards from a URL.
        classes: The classes to keep, drop, merge or rename, in any form that `--classes` takes.
        bands: The bands to take from multi-band images, counted from 1.
    """
    class_map = None if classes is None else ClassMap.parse(classes)
    dataset = open_unchecked(path, cache, class_map, PixelRule.of_bands(bands))
    if class_map:
        class_map.check(dataset.listed_classes)
    return dataset


def open_unchecked(
    path: Path | str,
    cache: Path | None,
    class_map: ClassMap | None,
    wanted: PixelRule = AS_IT_IS,
) -> Dataset:
    """As `open_dataset`, for a `class_map` that may name a detector's classes too."""
    path, found, fingerprint = _find(path, cache, wanted)
    rule = found.pixel_rule or AS_IT_IS
    if wanted.bands not in (None, rule.bands):
        rule = wanted
    return Dataset(path, found, class_map, rule, fingerprint)


def _find(
    path: Path | str, cache: Path | None, rule: PixelRule
) -> Shards | tuple[Path, FoundDataset, None]:
    if is_url(path):
        scheme, _, rest = str(path).partition("://")
        return shards_at(f"{scheme.lower()}://{rest}", cache)
    # Not resolved: a link's own name may be what says which split it is.
    path = Path(os.path.normpath(Path(path).expanduser().absolute()))
    if shards := packed_in(path) or (not path.is_dir() and tars_in(path)):
        return shards
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    if found := find_labels(path, rule):
        return path, found, None
    # Last, since the archive that a data set came in may lie beside it.
    if shards := tars_in(path):
        return shards
    raise UserError(
        f"{path}: found no images with labels. Name a folder of shards, or an unpacked data "
        f"set: {FORMATS}."
    )


def _changed(relabel: Relabel | None, rule: PixelRule, sample: Sample) -> Sample:
    return replace(relabel(sample) if relabel else sample, pixel_rule=rule)


def _deep_images(split: Split, rule: PixelRule) -> Iterator[NDArray[Any]]:
    """Some from all over the split, if a first look finds any."""

    def among(count: int) -> Iterator[NDArray[Any]]:
        with suppress(UserError):  # reading them all goes on to name it
            for sample in split.examples(count):
                if (pixels := load_deep(sample.image, sample.place, rule)) is not None:
                    yield pixels

    return iter(()) if next(among(8), None) is None else among(64)
