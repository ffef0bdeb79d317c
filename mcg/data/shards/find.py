"""Recognising shards: those that `mcg pack` wrote, or plain WebDataset tars."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from mcg.data.formats.base import FoundDataset
from mcg.data.shards.format import INDEX
from mcg.data.shards.packed import PackedSplit, read_index
from mcg.data.shards.store import FolderStore, Store, shown
from mcg.detections.classes import Classes
from mcg.errors import UserError


class Shards(NamedTuple):
    path: Path | str  # a URL is a string, without its credentials
    found: FoundDataset
    fingerprint: str


def packed_in(path: Path) -> Shards | None:
    folder = path.parent if path.name == INDEX else path
    index = read_index(FolderStore(folder)) if folder.is_dir() else None
    return _packed(folder, FolderStore(folder), index) if index else None


def shards_at(url: str, cache: Path | None) -> Shards:
    from mcg.data.shards.remote import CachedStore, UrlStore  # slow to import

    source = UrlStore(re.sub(rf"/{INDEX}(?=\?|$)", "", url))
    index = read_index(source)
    if index is None:
        raise UserError(f"{source.locate(INDEX)}: not found. A URL must name what mcg pack wrote.")
    # Named by the index's checksums, so that data packed anew never meets an old copy.
    version = hashlib.sha256(repr(index).encode()).hexdigest()[:16]
    store = CachedStore(source, cache.expanduser() / version) if cache else source
    return _packed(shown(source.url), store, index)


def _packed(path: Path | str, store: Store, index: dict[str, Any]) -> Shards:
    try:
        classes = Classes(
            tuple(entry["name"] for entry in index["classes"]),
            tuple(entry["id"] for entry in index["classes"]),
        )
        splits = {name: PackedSplit(store, name, entry) for name, entry in index["splits"].items()}
        return Shards(path, FoundDataset("shards", classes, splits), index["fingerprint"])
    except (KeyError, TypeError) as error:
        raise store.damaged(INDEX, f"is incomplete ({error})") from None
