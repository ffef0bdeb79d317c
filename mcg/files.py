"""Output that appears whole or not at all, and is never taken for data."""

import errno
import fcntl
import glob
import os
import re
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from mcg.errors import UserError

PARTIAL_SUFFIX = ".partial"
OUTPUT_MARK = ".mcg-output"  # lists the entries of its folder that mcg wrote, or `*` for all

PRE_LABELS = "."  # in that list: the folder is data, but no part of the folders above it
_SCRATCH = re.compile(rf"\.(.*)\.[0-9a-f]{{8}}\{PARTIAL_SUFFIX}")
_INSIDE = "mcg"  # what a scratch folder is called when it lies in the folder that it will fill
_NEVER_DATA = {".csv", ".fingerprints", ".html", ".idx", ".json", ".tar"}
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_handlers: set[object] = set()  # ours, of blocks that may lie one inside another


class NotWritten(UserError):
    def __init__(self, path: Path, reason: str | None) -> None:
        super().__init__(path, reason)

    def __str__(self) -> str:
        return "{}: cannot be written ({}).".format(*self.args)


def check_writable(path: Path) -> None:
    """Refuse, before any work is done, a file or folder that could not be written."""
    folder = next(one for one in (path, *path.absolute().parents) if one.exists())
    try:
        tempfile.TemporaryFile(dir=path.parent if path.is_file() else folder).close()
    except OSError as error:
        raise NotWritten(path, error.strerror) from None


def mark_output(folder: Path, names: Iterable[str] = ("*",)) -> None:
    """Keep these entries of `folder` from being read as images or labels."""
    listed = sorted({*output_in(folder), *names})
    (folder / OUTPUT_MARK).write_bytes(b"".join(os.fsencode(name) + b"\n" for name in listed))


def output_in(folder: Path) -> set[str]:
    mark = folder / OUTPUT_MARK
    return set(map(os.fsdecode, mark.read_bytes().splitlines())) if mark.is_file() else set()


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has filled it."""
    if path.is_dir():
        raise UserError(f"{path}: is a folder. Name a file.")
    with _scratch(path, path, folder=False) as scratch:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        if path.is_file():
            shutil.copymode(path, scratch)
        try:
            scratch.replace(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            shutil.copyfile(scratch, path)  # a file that is itself a mount point


@contextmanager
def atomic_folder(path: Path, data: bool = False) -> Iterator[Path]:
    """Yield a scratch folder whose content ends up in `path`, which must be absent or empty.

    An existing folder is filled, not replaced, so it may be a mount point and keeps its mode.
    Unless it is `data`, the content is marked as output, which readers of data skip.
    """
    path = path.resolve()
    existed = path.is_dir()
    if path.exists() and (not existed or _entries(path)):
        raise UserError(f"{path}: already exists. Name a new or empty folder.")
    if _sweep(path) or _sweep(path / _INSIDE):
        raise UserError(f"{path}: another command is writing it. Name another folder.")
    with _scratch(path / _INSIDE if existed else path, path, folder=True) as scratch:
        yield scratch
        names = [one.name for one in scratch.iterdir() if _could_be_data(one)]
        if names and not data:
            mark_output(scratch, names)
        if path.exists():
            _fill(path, scratch)
        else:
            scratch.rename(path)


def _could_be_data(path: Path) -> bool:
    return path.is_dir() or path.suffix not in _NEVER_DATA


def _entries(folder: Path) -> set[str]:
    """What makes a folder not empty. A fresh volume holds `lost+found`."""
    names = {one.name for one in folder.iterdir() if not _SCRATCH.fullmatch(one.name)}
    return names - {"lost+found", ".DS_Store", OUTPUT_MARK}


def _fill(path: Path, scratch: Path) -> None:
    if _entries(path) & _entries(scratch):
        kept = scratch.rename(scratch.with_name(scratch.stem.lstrip(".")))
        raise UserError(f"{path}: something else has filled it. The results are in {kept}.")
    (path / OUTPUT_MARK).unlink(missing_ok=True)
    # An index comes last, since it says that the rest is there.
    for entry in sorted(scratch.iterdir(), key=lambda entry: entry.suffix == ".json"):
        shutil.move(entry, path / entry.name)


@contextmanager
def _scratch(beside: Path, path: Path, folder: bool) -> Iterator[Path]:
    """A hidden file or folder, locked while it is in use. Failed writes are told of `path`."""
    scratch = beside.with_name(f".{beside.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        scratch.parent.mkdir(parents=True, exist_ok=True)
        _sweep(beside)
        scratch.mkdir() if folder else scratch.touch()
    except OSError as error:
        raise NotWritten(path, error.strerror) from None
    try:
        with _lock(scratch), _removed_if_killed(scratch):
            yield scratch
    except (OSError, NotWritten) as error:
        raise _renamed(error, scratch, path) from None
    finally:
        _remove(scratch)


@contextmanager
def _removed_if_killed(scratch: Path) -> Iterator[None]:
    """SIGTERM and SIGHUP end a process without running its `finally` blocks."""
    main, owner = threading.current_thread() is threading.main_thread(), os.getpid()
    fatal = (signal.SIGTERM, signal.SIGHUP) if main else ()
    before = {n: was for n in fatal if (was := signal.getsignal(n)) in (signal.SIG_DFL, *_handlers)}

    def die(number: int, frame: FrameType | None) -> None:
        if os.getpid() == owner:  # not a forked worker
            _remove(scratch)
        signal.signal(number, before[signal.Signals(number)])
        signal.raise_signal(number)

    _handlers.add(die)
    for number in before:
        signal.signal(number, die)
    try:
        yield
    finally:
        _handlers.remove(die)
        for number, was in before.items():
            signal.signal(number, was)


def _renamed(error: OSError | NotWritten, scratch: Path, path: Path) -> Exception:
    """The error under the name that its file would have had."""
    file, reason = error.args if isinstance(error, NotWritten) else (error.filename, error.strerror)
    if file is None and isinstance(error, OSError) and error.errno in _NO_ROOM:
        files = filter(Path.is_file, scratch.rglob("*"))  # a failed write names none
        file = max(files, key=lambda one: one.stat().st_mtime_ns, default=scratch)
    if not isinstance(file, str | Path) or not Path(file).is_relative_to(scratch):
        return error
    return NotWritten(path / Path(file).relative_to(scratch), reason)


@contextmanager
def _lock(path: Path) -> Iterator[bool]:
    """Yields whether another command holds it. Some file systems have no locks to tell by."""
    descriptor, held = os.open(path, os.O_RDONLY), False
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            held = isinstance(error, BlockingIOError)
        yield held
    finally:
        os.close(descriptor)


def _sweep(path: Path) -> bool:
    """Remove what killed commands left of `path`. Returns whether a live one is writing it."""
    live = False
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
        with suppress(OSError), _lock(left) as held:
            live |= held
            if not held:
                _remove(left)
    return live


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
