"""The classes of a data set or a detector, and how their names are compared."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

_JOINERS = "\u200c\u200d"  # invisible, but they shape Persian words and emoji


@dataclass(frozen=True)
class Classes:
    """Class names, and the ids that the source format gives them, which results carry."""

    names: tuple[str, ...]
    ids: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.names)


@lru_cache(maxsize=2**14)
def clean_name(name: str) -> str:
    """A name as it looks: with composed accents, plain spaces and no invisible characters."""
    visible = "".join(c for c in name if c in _JOINERS or unicodedata.category(c) != "Cf")
    return " ".join(unicodedata.normalize("NFC", visible).strip(f"\0{_JOINERS}").split())


@lru_cache(maxsize=2**14)
def name_key(name: str) -> str:
    """Equal for the names of one class: `Awning tricycle` is `awning-tricycle`."""
    name = unicodedata.normalize("NFKC", re.sub(f"[{_JOINERS}]", "", clean_name(name)))
    parts = re.sub(r"(?<=\w)[\s_\u2010-\u2015-]+(?=\w)", " ", name)
    # Letters may be classes themselves, and 1-2 is not 12.
    return re.sub(r"(?<!\d) | (?!\d)", "", parts.casefold()) if len(name) > 1 else name


def match_names(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """The position in `among` of each of `names`, or -1. An exact spelling comes first."""
    # Names need not be unique, so a list that starts like the other is taken as it is.
    if tuple(names[: len(among)]) == tuple(among):
        return [i if i < len(among) else -1 for i in range(len(names))]
    exact = {clean_name(name): i for i, name in enumerate(among)}
    alike = {name_key(name): i for i, name in enumerate(among)}
    return [exact.get(clean_name(name), alike.get(name_key(name), -1)) for name in names]
