"""Looking names up among millions, in a tenth of the memory that a dictionary takes."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np


class NameIndex:
    """Finds `names` by their `key`, of which it keeps only the hashes."""

    def __init__(self, names: Sequence[str], key: Callable[[str], str] = str) -> None:
        self._names, self._key = names, key
        hashes = np.fromiter(map(hash, map(key, names)), np.int64, len(names))
        self._order = hashes.argsort(kind="stable").astype(np.int32)
        self._hashes = hashes[self._order]

    def __getitem__(self, key: str) -> list[str]:
        first, last = (self._hashes.searchsorted(hash(key), side) for side in ("left", "right"))
        alike = (self._names[at] for at in self._order[first:last].tolist())
        return [name for name in alike if self._key(name) == key]

    def shared(self) -> set[str]:
        """The keys that several names have."""
        first = np.flatnonzero(self._hashes[1:] == self._hashes[:-1])
        alike = self._order[np.union1d(first, first + 1)].tolist()
        uses = Counter(self._key(self._names[at]) for at in alike)
        return {key for key, count in uses.items() if count > 1}
