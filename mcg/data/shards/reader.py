"""Reading packed samples by position."""

import json
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.shards.format import FORMAT, INDEX, VERSION, Row, Shard, decode_sample
from mcg.data.shards.store import Store
from mcg.data.split import Split
from mcg.errors import UserError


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
    except ValueError as error:
        raise damaged(store, INDEX, f"is not valid JSON ({error})") from None
    if index.get("version") != VERSION:
        raise UserError(
            f"{store.locate(INDEX)}: shard format {index.get('version')}, and this mcg reads up "
            f"to {VERSION}. Upgrade mcg-rtdetr, or pack the data again."
        )
    return index


def damaged(store: Store, name: str, how: str) -> UserError:
    return UserError(f"{store.locate(name)}: {how}. Copy it again, or pack the data again.")


@contextmanager
def _reading(store: Store, name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise damaged(store, name, "is missing") from None
    except OSError as error:
        raise UserError(f"{store.locate(name)}: {error}.") from None


class ShardSplit(Split):
    _reported = True  # packing did

    def __init__(self, store: Store, name: str, entry: dict[str, Any]) -> None:
        self.store, self.name = store, name
        self.shards: list[Shard] = entry["shards"]
        self.most_objects = entry["most_objects"]
        self.long_sides = Counter()
        for size, count in entry.get("sizes", {}).items():
            self.long_sides[max(map(int, size.split("x")))] += count
        self._problems = entry["problems"]
        self._starts = [0, *accumulate(self.shard_sizes)]

    @property
    def shard_sizes(self) -> list[int]:
        return [shard["samples"] for shard in self.shards]

    def __len__(self) -> int:
        return self._starts[-1]

    def known_problems(self) -> Problems:
        return Problems.from_json(self._problems)

    def read(self, position: int, problems: Problems) -> Sample:
        number = bisect_right(self._starts, position) - 1
        shard, offset = self._whole_shards[number], position - self._starts[number]
        with _reading(self.store, shard["table"]):
            row = Row(*_table(self.store, shard["table"], shard["table_crc32"])[offset].tolist())
        gap = row.image_offset - row.labels_offset
        with _reading(self.store, shard["file"]):
            span = self.store.read(shard["file"], row.labels_offset, gap + row.image_length)
        labels, image = span[: row.labels_length], span[gap:]
        if zlib.crc32(image, zlib.crc32(labels)) != row.crc32:
            raise damaged(self.store, shard["file"], f"is corrupted at sample {offset}")
        return decode_sample(labels, image)

    @cached_property
    def _whole_shards(self) -> list[Shard]:
        """An unfinished copy should stop a run at its first sample, not hours in."""
        for shard in self.shards:
            with _reading(self.store, shard["file"]):
                size = self.store.size(shard["file"])
            if size not in (shard["bytes"], None):
                how = f"has {size:,} bytes instead of {shard['bytes']:,}"
                raise damaged(self.store, shard["file"], how)
        return self.shards


@lru_cache(maxsize=256)  # 10 MB at most
def _table(store: Store, name: str, crc32: int) -> NDArray[np.int64]:
    content = store.read(name)
    if zlib.crc32(content) != crc32:
        raise damaged(store, name, "is corrupted")
    return np.array(json.loads(content), np.int64)
