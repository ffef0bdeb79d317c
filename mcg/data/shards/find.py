"""Recognising shards: those that `mcg pack` wrote, or plain WebDataset tars."""

import hashlib
import re
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from braceexpand import braceexpand

from mcg.data.formats.base import FoundDataset
from mcg.data.shards.catalog import version_of
from mcg.data.shards.format import INDEX
from mcg.data.shards.packed import PackedSplit, read_index
from mcg.data.shards.plain import open_tars
from mcg.data.shards.store import FolderStore, Store, shown
from mcg.data.shards.tars import SUFFIXES
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.images.pixel_rule import PixelRule
from mcg.runtime.console import notice

MOST_TARS = 100_000

_NAMES_TARS = re.compile(r"\.(tar|tar\.gz|tgz)}*$", re.IGNORECASE)
_PATTERN = re.compile(r"[{*]")


class Shards(NamedTuple):
    path: Path | str  # a URL is a string, without its credentials
    found: FoundDataset
    fingerprint: str


def packed_in(path: Path) -> Shards | None:
    folder = path.parent if path.name == INDEX else path
    index = read_index(FolderStore(folder)) if folder.is_dir() else None
    return _packed(folder, FolderStore(folder), index) if index else None


def tars_in(path: Path) -> Shards | None:
    """A tar, a folder of them, or a pattern that names some."""
    if path.is_dir():
        store, pattern = FolderStore(path), ""
    elif _NAMES_TARS.search(str(path)) and (path.exists() or _PATTERN.search(str(path))):
        folder, pattern = _divided(str(path))
        store = FolderStore(Path(folder))
    else:
        return None
    files = _files(store, pattern)
    return _plain(path, store, files, version_of(store, files)) if files else None


def shards_at(url: str, cache: Path | None) -> Shards:
    from mcg.data.shards.remote import CachedStore, UrlStore  # slow to import

    place, mark, query = url.partition("?")
    named = _NAMES_TARS.search(place)
    folder, pattern = _divided(place) if named else (place.removesuffix(f"/{INDEX}"), "")
    source = UrlStore(folder + mark + query)

    def cached(version: str) -> Store:
        """Named by the version, so that data written anew never meets an old copy."""
        return CachedStore(source, cache.expanduser() / version[:16]) if cache else source

    if not named and (index := read_index(source)):
        version = hashlib.sha256(repr(index).encode()).hexdigest()
        return _packed(shown(source.url), cached(version), index)
    if not (files := _files(source, pattern)):
        raise UserError(
            f"{source.locate(INDEX)}: not found. A URL must name what mcg pack wrote, or tars, "
            "as in URL/train-{000..099}.tar."
        )
    stamped = version_of(source, files)
    if cache and not stamped:
        notice(f"{shown(url)}: not cached, since its server gives no ETag or Last-Modified.")
    return _plain(shown(url), cached(stamped) if stamped else source, files, stamped)


def _divided(location: str) -> tuple[str, str]:
    """The folder that all of a pattern's files are in, and the rest."""
    first = _PATTERN.search(location)
    folder = location[: first.start() if first else None].rpartition("/")[0]
    return folder or "/", location[len(folder) + 1 :]


def _files(store: Store, pattern: str) -> list[str]:
    """The tars that `pattern` names. With none, all that the store can list."""
    try:
        names = list(islice(braceexpand(pattern, escape=False), MOST_TARS + 1))
    except ValueError:
        raise UserError(f"{store.locate(pattern)}: has a brace without its partner.") from None
    if len(names) > MOST_TARS:
        raise UserError(f"{store.locate(pattern)}: names over the limit of {MOST_TARS:,} tars.")
    if pattern and "*" not in pattern:
        return list(dict.fromkeys(names))
    tars = [
        file
        for file in sorted(store.files())
        if file.lower().endswith(SUFFIXES) and "/." not in f"/{file}"
        if not pattern or any(fnmatchcase(file, name) for name in names)
    ]
    if pattern and not tars:
        raise UserError(f"{store.locate(pattern)}: matches no tar. For HTTP, use {{000..099}}.")
    return tars


def _plain(path: Path | str, store: Store, files: list[str], version: str | None) -> Shards:
    return Shards(path, *open_tars(store, files, version))


def _packed(path: Path | str, store: Store, index: dict[str, Any]) -> Shards:
    try:
        classes = Classes(
            tuple(entry["name"] for entry in index["classes"]),
            tuple(entry["id"] for entry in index["classes"]),
        )
        splits = {name: PackedSplit(store, name, entry) for name, entry in index["splits"].items()}
        rule = PixelRule.from_json(index["pixel_rule"]) if "pixel_rule" in index else None
        return Shards(
            path, FoundDataset("shards", classes, splits, pixel_rule=rule), index["fingerprint"]
        )
    except (KeyError, TypeError) as error:
        raise store.damaged(INDEX, f"is incomplete ({error})") from None
