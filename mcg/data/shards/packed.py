"""Reading the shards that `mcg pack` wrote."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.shards.format import FORMAT, INDEX, VERSION, Row, Shard, decode_sample, is_intact
from mcg.data.shards.reader import Span, TarSplit
from mcg.data.shards.store import Store
from mcg.data.shards.tars import BLOCK, Members, walked
from mcg.runtime.versions import check_version


def read_index(store: Store) -> dict[str, Any] | None:
    """The index of a folder of shards, or None if the folder is something else."""
    try:
        content = store.read(INDEX)
    except FileNotFoundError:
        return None
    if FORMAT.encode() not in content:
        return None
    try:
        index = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise store.damaged(INDEX, f"is not valid JSON ({error})") from None
    check_version(store.locate(INDEX), "shard", index.get("version"), VERSION)
    return index


class PackedSplit(TarSplit):
    _reported = True  # packing did

    def __init__(self, store: Store, name: str, entry: dict[str, Any]) -> None:
        self.shards: list[Shard] = entry["shards"]
        files = [shard["file"] for shard in self.shards]
        super().__init__(store, name, files, [shard["samples"] for shard in self.shards])
        self.sample_bytes = sum(shard["bytes"] for shard in self.shards) // max(1, len(self))
        self.most_objects = entry["most_objects"]
        self.long_sides = Counter()
        for size, count in entry.get("sizes", {}).items():
            self.long_sides[max(map(int, size.split("x")))] += count
        self._problems, self._checked = entry["problems"], False
        self._fingerprints = entry.get("fingerprints")

    def known_problems(self) -> Problems:
        return Problems.from_json(self._problems)

    def stored_fingerprints(self) -> NDArray[np.uint64] | None:
        if (entry := self._fingerprints) is None:
            return None
        return np.frombuffer(_checked(self.store, entry["file"], entry["crc32"]), "<u8")

    def examples(self, count: int) -> Iterator[Sample]:
        """The first ones, since packing shuffled the training images."""
        return self._samples(range(min(count, len(self))), walked, Problems())

    def check_files(self) -> None:
        for shard in [] if self._checked else self.shards:
            with self.store.reading(shard["file"]):
                size = self.store.size(shard["file"])
            if size not in (shard["bytes"], None):
                how = f"has {size:,} bytes instead of {shard['bytes']:,}"
                raise self.store.damaged(shard["file"], how)
        self._checked = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checked": False}  # another node may have another copy

    def span(self, shard: int, run: range) -> Span:
        """A whole shard needs no table, and so one request."""
        start, stop = (
            self._row(shard, offset).labels_offset - BLOCK if 0 < offset < self._sizes[shard] else 0
            for offset in (run.start, run.stop)
        )
        return Span(start, stop or None)

    def decode(self, shard: int, offset: int, members: Members, problems: Problems) -> Sample:
        labels = members.contents.get("json", b"")
        image = next((v for k, v in members.contents.items() if k != "json"), b"")
        if self.shards[shard].get("sealed"):
            intact = is_intact(labels, image)
        else:
            intact = zlib.crc32(image, zlib.crc32(labels)) == self._row(shard, offset).crc32
        if not intact:
            how = f"is corrupted at sample {offset} (key {members.key})"
            raise self.store.damaged(self.files[shard], how)
        return decode_sample(labels, image)

    def _row(self, shard: int, offset: int) -> Row:
        entry = self.shards[shard]
        return Row(*_table(self.store, entry["table"], entry["table_crc32"])[offset].tolist())


@lru_cache(maxsize=256)  # 10 MB at most
def _table(store: Store, name: str, crc32: int) -> NDArray[np.int64]:
    return np.array(json.loads(_checked(store, name, crc32)), np.int64)


def _checked(store: Store, name: str, crc32: int) -> bytes:
    with store.reading(name):
        content = store.read(name)
    if zlib.crc32(content) != crc32:
        raise store.damaged(name, "is corrupted")
    return content
