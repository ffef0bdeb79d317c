"""Choosing validation images where a data set has none.

Frames of one flight are nearly alike, so a random tenth would score what was trained on. Names
tell which images belong together: they begin alike, and sort next to each other.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

FRACTION = 0.1
_MOST_RUNS = 5  # more would span more of the data, but each has two ends that touch train
_SHORTEST_RUN = 20  # images
_COMMON = 0.05  # val must show a class that this fraction of the images do
_BACKGROUND = -1  # stands for the class of an image without objects

_Key = tuple[str, ...]
_Shows = dict[_Key, set[int]]  # each image's classes, in the natural order of names


def hold_out(names: Sequence[str], classes: Sequence[set[int]]) -> set[int]:
    """The positions of about a tenth of `names`. `classes` holds those that each image shows."""
    keys = list(map(_key, names))
    shows: _Shows = {key: set() for key in sorted(keys)}
    for key, present in zip(keys, classes, strict=True):
        shows[key] |= present or {_BACKGROUND}
    held = _runs(shows)
    # Whole flights may miss a class, and where names go by class they miss nearly all.
    for label, count in _counts(shows, shows).most_common():
        if count >= max(_COMMON * len(shows), 5) and label not in _counts(shows, held):
            held |= _runs({key: present for key, present in shows.items() if label in present})
    held = held or _runs({key: set() for key in shows})
    return {position for position, key in enumerate(keys) if key in held}


def hold_out_whole(
    sequences: Sequence[str], classes: Sequence[set[int]], barred: Collection[str] = ()
) -> set[str]:
    """Of the sequences that each image is known to be in, those that hold about a tenth."""
    shows: dict[str, Counter[int]] = defaultdict(Counter)
    for sequence, present in zip(sequences, classes, strict=True):
        shows[sequence].update(present)
    sizes, counts = Counter(sequences), sum(shows.values(), Counter[int]())
    free = sorted(set(sizes).difference(barred), key=lambda one: (sizes[one], one))
    held, taken, images = set[str](), Counter[int](), 0

    def fits(one: str) -> bool:
        return all(2 * (taken[label] + more) <= counts[label] for label, more in shows[one].items())

    # The short ones first, since more sequences say more. The longest is always trained on.
    for one in free[:-1]:
        if fits(one) and (not held or images + sizes[one] / 2 <= FRACTION * len(sequences)):
            held.add(one)
            taken.update(shows[one])
            images += sizes[one]
    return held or set(free[:-1][:1])


def _runs(shows: _Shows) -> set[_Key]:
    """A few runs of neighbours, spread over them all. Half of each class's images stay behind."""
    if len(shows) < 2:
        return set()
    wanted, counts = max(1, round(FRACTION * len(shows))), _counts(shows, shows)
    sequences = list(_sequences(list(shows), longest=1.5 * wanted))
    runs = min(max(1, wanted // _SHORTEST_RUN), _MOST_RUNS)
    held, taken = set[_Key](), Counter[int]()
    for run in range(runs):
        start, end = (len(sequences) * edge // runs for edge in (run, run + 1))
        for sequence in reversed(sequences[start:end]):
            if len(held) + len(sequence) / 2 > wanted * (run + 1) / runs:
                break
            more = _counts(shows, sequence)
            if all(2 * (taken[label] + more[label]) <= counts[label] for label in more):
                held.update(sequence)
                taken.update(more)
    return held


def _counts(shows: _Shows, keys: Iterable[_Key]) -> Counter[int]:
    return Counter(label for key in keys for label in shows[key])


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
