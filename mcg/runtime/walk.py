"""Listing a folder. Paths are plain strings, which take a quarter of a Path's memory."""

import os
from collections.abc import Iterator
from pathlib import Path

_STRAY = {"__MACOSX", "@eaDir", "lost+found"}  # left by macOS, Synology drives and Linux


def walk(folder: Path) -> list[str]:
    """Sorted relative paths of the files in and below `folder`, apart from hidden ones."""
    return sorted(_walk(folder, "", frozenset()))


def suffix_of(file: str) -> str:
    return file[file.rfind(".") :].lower()


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a link back to a parent
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _STRAY:
                continue
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name
