"""Plain WebDataset tars, which someone else wrote: an image and a JSON record for each key."""

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from mcg.data.formats.base import FoundDataset, checked_sample
from mcg.data.formats.record import read_record
from mcg.data.formats.split_names import splits_of
from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.shards.catalog import Contents, catalog, place_of
from mcg.data.shards.plain_classes import Naming, naming
from mcg.data.shards.reader import Span, TarSplit
from mcg.data.shards.store import Store
from mcg.data.shards.tars import Members, walked
from mcg.data.split import UNNAMED, Split, SplitPart, training_pool
from mcg.errors import UserError
from mcg.images.decode import IMAGE_SUFFIXES, read_header
from mcg.runtime.console import counted, notice

FORMAT = "webdataset"
HELD_OUT = "held-out"  # what to call the end of the training images, where there is no val
MOST_HELD_OUT = 5000
EXAMPLE_RUNS = 8

_NUMBERING = re.compile(r"([-_.]?\d+(-of-\d+)?)?\.(tar(\.gz)?|tgz)$", re.IGNORECASE)


def open_tars(store: Store, files: list[str], version: str | None) -> tuple[FoundDataset, str]:
    """The data set, and a fingerprint of its classes, keys and labels."""
    scanned = zip(files, catalog(store, files, version), strict=True)
    tars = {file: contents for file, contents in scanned if contents.samples}
    if not tars:
        raise UserError(f"{store.locate(files[0])}: holds no image with a .json file of labels.")
    named = naming(store, tars)
    classes = named.classes
    by_split: dict[str, dict[str, Contents]] = defaultdict(dict)
    steps = {file: _steps(store, file) for file in tars}
    by_stem, by_folder = (splits_of((both[at],) for both in steps.values()) for at in (0, 1))
    for file, (stem, folder) in steps.items():
        by_split[by_stem[stem,] or by_folder[folder,] or UNNAMED][file] = tars[file]
    splits = {name: PlainSplit(store, name, own, named) for name, own in by_split.items()}
    sums = {name: [(c.samples, c.crc32) for c in own.values()] for name, own in by_split.items()}
    digest = hashlib.sha256(repr([classes.names, classes.ids, sorted(sums.items())]).encode())
    return FoundDataset(FORMAT, classes, splits), digest.hexdigest()


def _steps(store: Store, file: str) -> tuple[str, str]:
    """What may say which split a tar is: its name without its number, and its folder's."""
    folder = PurePosixPath(store.locate(file)).parent.name
    return _NUMBERING.sub("", PurePosixPath(file).name), folder


def train_and_val(path: Path | str, splits: Mapping[str, Split]) -> Mapping[str, Split]:
    """Without a val, the last tenth is held out: in one piece, since neighbours are often alike."""
    if (name := training_pool(splits)) is None:
        return splits
    pool = splits[name]
    if name != UNNAMED and (other := splits.get(UNNAMED)):
        notice(f"{path}: not training on {counted(len(other), 'image')} in tars of no split.")
    if "val" in splits:
        return {"train": pool, "val": splits["val"]}
    cut = len(pool) - min(-(-len(pool) // 10), MOST_HELD_OUT)
    notice(
        f"{path} has no val-*.tar: the last {len(pool) - cut:,} of its {len(pool):,} images are "
        "held out from training, and scored."
    )
    return {
        "train": SplitPart(pool, "train", range(cut)),
        "val": SplitPart(pool, HELD_OUT, range(cut, len(pool))),
    }


class PlainSplit(TarSplit):
    def __init__(self, store: Store, name: str, tars: dict[str, Contents], named: Naming) -> None:
        self._tars, self._named = list(tars.values()), named
        super().__init__(store, name, list(tars), [tar.samples for tar in self._tars])
        self.sample_bytes = sum(tar.bytes for tar in self._tars) // len(self)
        self.most_objects = max(tar.most_objects for tar in self._tars)
        self.long_sides = sum((Counter(tar.long_sides) for tar in self._tars), Counter())
        self._keys_repeat = len({tar.first_key for tar in self._tars}) < len(tars)

    def known_problems(self) -> Problems:
        return Problems()

    def examples(self, count: int) -> Iterator[Sample]:
        """A few runs from all over, since nothing says that the samples were shuffled."""
        runs = min(EXAMPLE_RUNS, len(self._tars) if count < len(self) else 1)
        for number in range(runs):
            start = len(self) * number // runs
            stop = min(start + count // runs, len(self) * (number + 1) // runs)
            yield from self._samples(range(start, stop), walked, Problems())

    def span(self, shard: int, run: range) -> Span:
        samples, offsets = self._tars[shard].marked_samples, self._tars[shard].marked_offsets
        first, after = bisect_right(samples, run.start) - 1, bisect_left(samples, run.stop)
        stop = offsets[after] if after < len(offsets) else None
        return Span(offsets[first], stop, run.start - samples[first])

    def decode(self, shard: int, offset: int, members: Members, problems: Problems) -> Sample:
        file, contents = self.files[shard], members.contents
        place = place_of(self.store.locate(file), members.key)
        image = next((contents[key] for key in contents if f".{key}" in IMAGE_SUFFIXES), None)
        if image is None or "json" not in contents:
            raise UserError(f"{place}: is damaged, or has changed since it was opened.")
        classes, positions = self._named
        name, labels, fingerprint, metres = read_record(
            contents["json"], positions, classes.names, place
        )
        key = members.key.removeprefix("./")
        name = name or (f"{file.partition('.t')[0]}/{key}" if self._keys_repeat else key)
        header = read_header(image, place)
        if labels.size and _is_reduced(header.size, labels.size):
            header = header._replace(size=labels.size)
        sample = checked_sample(name, image, header, labels, problems)
        return replace(sample, stored_at=place, fingerprint=fingerprint, metres_per_pixel=metres)


def _is_reduced(stored: tuple[int, int], stated: tuple[int, int]) -> bool:
    """Whether an image is a smaller copy of the one that was labelled, but for rounding."""
    scale = max(stored) / max(stated)
    return scale < 1 and all(abs(a - b * scale) <= 1 for a, b in zip(stored, stated, strict=True))
