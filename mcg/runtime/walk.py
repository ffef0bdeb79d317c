"""Listing a folder. Paths are plain strings, which take a quarter of a Path's memory."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from mcg.files import OUTPUT_MARK, PRE_LABELS, output_in
from mcg.runtime.console import notice

_STRAY = {"__MACOSX", "@eaDir", "lost+found"}  # left by macOS, Synology drives and Linux


def walk(folder: Path, output: bool = False) -> list[str]:
    """Sorted relative paths of the files in and below `folder`, apart from hidden ones.

    What mcg itself wrote there is skipped too, unless `output` is wanted.
    """
    return sorted(_walk(folder, "", frozenset(), output))


def suffix_of(file: str) -> str:
    return file[file.rfind(".") :].lower()


def _walk(folder: Path, prefix: str, above: frozenset[Path], output: bool) -> Iterator[str]:
    real = folder.resolve()
    skipped = _STRAY if output else _STRAY | output_in(folder)
    if real in above or "*" in skipped:  # the first is a link back to a parent
        return
    if prefix and PRE_LABELS in skipped:
        _tell_skipped(real)
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in skipped:
                continue
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real}, output)
            else:
                yield prefix + entry.name


@cache
def _tell_skipped(folder: Path) -> None:
    notice(
        f"{folder}: skipped, as it holds pre-labels. Name that folder to read them, or delete its "
        f"{OUTPUT_MARK} once they are corrected."
    )
