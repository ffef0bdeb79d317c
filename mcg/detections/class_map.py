"""`--classes`: keeping, dropping, merging and renaming classes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.detections.classes import Classes, clean_name, match_names, name_key
from mcg.detections.detections import Detections
from mcg.errors import UserError
from mcg.runtime.documents import read_text, read_yaml

DROPPED, IGNORED = -2, -1  # labels that are no class
_REST = "*"
_NO_CLASS = re.compile(r"ignored?(regions?|areas?)?|do(n['’]?|no)tcare")
_FILE_SUFFIXES = (".json", ".names", ".txt", ".yaml", ".yml")


def means_ignored(name: str) -> bool:
    """Whether a name says "do not count this", as `ignored regions` and `DontCare` do."""
    return _NO_CLASS.fullmatch(name_key(name)) is not None


class Relabelling(NamedTuple):
    classes: Classes
    labels: NDArray[np.int64]  # what each old label becomes: a new one, DROPPED or IGNORED


@dataclass(frozen=True)
class ClassMap:
    """Old names with their new ones, where an empty one drops the class.

    Classes that it does not list are dropped, unless it lists `*` or keeps nothing by name.
    """

    pairs: tuple[tuple[str, str], ...]

    @staticmethod
    def parse(given: "ClassesLike") -> "ClassMap":
        """From `car,van`, `car=vehicle,van=vehicle,*`, a list, a mapping or a file of either."""
        if isinstance(given, ClassMap):
            return given
        items = _items(given) if isinstance(given, str | Path) else given
        pairs = tuple((clean_name(old), clean_name(new)) for old, new in _pairs(items))
        targets: dict[str, str] = {}
        for old, new in pairs:
            if not old or name_key(targets.setdefault(old, new)) != name_key(new):
                raise UserError(f"--classes: {old!r} is empty, or is given two new names.")
        if not pairs:
            raise UserError("--classes: names no class. Give a list such as car,van.")
        return ClassMap(pairs)

    def check(self, *known: Classes) -> None:
        """Refuse a name that is none of the `known` classes, as a misspelt one would be."""
        names = list(dict.fromkeys(name for classes in known for name in classes.names))
        keys = set(map(name_key, names))
        for old, new in self.pairs:
            # Classes that `pack` or `train` has merged are known by their new name alone.
            others = {name_key(one) for one, same in self.pairs if same == new} - {name_key(new)}
            done = name_key(new) in keys and not others & keys
            if old != _REST and name_key(old) not in keys and not done:
                raise UserError(
                    f"--classes: there is no class {old!r}. The classes are "
                    f"{', '.join(names[:100])}{', ...' if len(names) > 100 else ''}."
                )

    def of(self, classes: Classes) -> Relabelling:
        """A new class has the id of the old one with its name, or else of its first member."""
        return _relabelling(self, classes)

    def __call__(self, found: Detections) -> Detections:
        """Detections of the new classes. A box that is now twice in one class is kept once."""
        classes, labels = self.of(found.classes)
        new = labels[found.labels]
        kept = np.flatnonzero(new >= 0)
        if (labels >= 0).sum() > len(classes):
            kept = kept[np.argsort(-found.scores[kept], kind="stable")]
            rows = np.column_stack([found.xyxy[kept], new[kept]])
            kept = np.sort(kept[np.unique(rows, axis=0, return_index=True)[1]])
        return replace(found[kept], labels=new[kept], classes=classes)


ClassesLike = (
    ClassMap
    | str
    | Path
    | Sequence[str | tuple[str, str]]
    | Mapping[str, str | Sequence[str] | None]
)


@lru_cache(maxsize=16)
def _relabelling(class_map: ClassMap, classes: Classes) -> Relabelling:
    pairs = [pair for pair in class_map.pairs if pair[0] != _REST]
    keeps = any(new and not means_ignored(new) for _, new in pairs)
    rest = dict(class_map.pairs).get(_REST, "" if keeps else _REST)
    # A class that has a new name already stays in it.
    taken = {name_key(old) for old, _ in pairs}
    pairs += [(new, new) for _, new in pairs if new and name_key(new) not in taken]
    matches = match_names([old for old, _ in pairs], classes.names)
    listed = {label: new for (_, new), label in zip(pairs, matches, strict=True)}
    targets = [
        listed.get(label, name if rest == _REST else rest)
        for label, name in enumerate(classes.names)
    ]

    labels = np.full(len(classes), DROPPED)
    members: dict[str, list[int]] = {}
    for label, new in enumerate(targets):
        if means_ignored(new):
            labels[label] = IGNORED
        elif new:
            members.setdefault(name_key(new), []).append(label)
    names, ids = [], []
    for position, (key, group) in enumerate(members.items()):
        labels[group] = position
        namesake = next((one for one in group if name_key(classes.names[one]) == key), group[0])
        names.append(targets[group[0]])
        ids.append(classes.ids[namesake])
    return Relabelling(Classes(tuple(names), tuple(ids)), labels)


def _items(given: str | Path) -> object:
    path = Path(given).expanduser()
    if isinstance(given, str) and not given.lower().endswith(_FILE_SUFFIXES):
        return given.split(",")
    if not os.path.isfile(path):  # noqa: PTH113 (it takes a name that is too long)
        raise UserError(f"--classes {given}: no such file.")
    if path.suffix.lower() in (".txt", ".names"):
        return read_text(path).splitlines()
    return read_yaml(path)


def _pairs(items: Any) -> list[tuple[str, str]]:
    """A mapping gives an old name its new one, or a new name the list of its old ones."""
    pairs: list[tuple[object, object]] = []
    if isinstance(items, Mapping):
        for key, value in items.items():
            if isinstance(value, list | tuple):
                pairs += [(old, key) for old in value]
            else:
                pairs.append((key, "" if value in (None, "null", "~") else value))
    else:
        for item in items if isinstance(items, list | tuple) else [None]:
            if not isinstance(item, str):  # a pair, as a run's record has them
                old, new = item if isinstance(item, list | tuple) and len(item) == 2 else (0, 0)
                pairs.append((old, new))
            elif item.strip():
                old, sign, new = item.partition("=")
                pairs.append((old, new if sign else old))
    names = [(old, new) for old, new in pairs if isinstance(old, str) and isinstance(new, str)]
    if len(names) < len(pairs):
        raise UserError("--classes: give a list of names, or a mapping from old names to new ones.")
    return names
