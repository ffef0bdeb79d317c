"""Choosing validation images where a data set has none.

Frames of one flight are nearly alike, so a random tenth would score what was trained on. Names
tell which images belong together: they begin alike, and sort next to each other.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

SHARE = 0.1
_MOST_RUNS = 5  # more would span more of the data, but each has two ends that touch train
_SHORTEST_RUN = 20  # images

_Key = tuple[str, ...]


def hold_out(names: Sequence[str]) -> set[int]:
    """The positions of about a tenth of `names`: a few runs of neighbours, spread over them all."""
    keys = list(map(_key, names))
    ordered = sorted(set(keys))
    if len(ordered) < 2:
        return set()
    wanted = max(1, round(SHARE * len(ordered)))
    sequences = list(_sequences(ordered, longest=1.5 * wanted))
    runs = min(max(1, wanted // _SHORTEST_RUN), _MOST_RUNS)
    held: set[_Key] = set()
    for run in range(runs):
        start, end = (len(sequences) * edge // runs for edge in (run, run + 1))
        for sequence in reversed(sequences[start:end]):
            if len(held) + len(sequence) / 2 > wanted * (run + 1) / runs:
                break
            held.update(sequence)
    return {position for position, key in enumerate(keys) if key in held}


def _key(name: str) -> _Key:
    """Its numbers and the text between them, padded so that 9 sorts before 10."""
    origin = name.partition(".rf.")[0]  # Roboflow's augmented copies are NAME.rf.HASH
    parts = re.findall(r"\d+|[^\d/]+|/", origin)
    return tuple(part.zfill(20) if part.isdecimal() else part for part in parts)


def _sequences(keys: list[_Key], longest: float, shared: int = 1) -> Iterator[list[_Key]]:
    """Group by how names begin, and cut a group that is too long by what comes next."""
    for _, alike in groupby(keys, lambda key: key[:shared]):
        group = list(alike)
        yield from [group] if len(group) <= longest else _sequences(group, longest, shared + 1)
