"""Downloading VisDrone2019-DET."""

import shutil
import zlib
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from zipfile import BadZipFile, ZipFile, ZipInfo

from mcg.data.shards.store import shown
from mcg.errors import UserError
from mcg.files import atomic_folder
from mcg.runtime.console import notice, track

MIRROR = "https://github.com/ultralytics/assets/releases/download/v0.0.0/"
IMAGE_COUNTS = {
    "VisDrone2019-DET-train": 6471,
    "VisDrone2019-DET-val": 548,
    "VisDrone2019-DET-test-dev": 1610,
}
TERMS = (
    "VisDrone was collected and labelled by the AISKYEYE team at Tianjin University. It is for "
    "academic, non-commercial use (reported as CC BY-NC-SA 3.0). This program's licence does not "
    "cover it."
)
_CONTENT = {"images": ".jpg", "annotations": ".txt"}


class _BadArchive(Exception):
    pass


def download_visdrone(folder: Path, mirror: str = MIRROR) -> Path:
    """Fetch and unpack what `folder` still lacks. An archive that is already there is used."""
    if urlsplit(mirror).scheme not in ("http", "https"):
        raise UserError(
            f"--mirror {mirror}: give an http:// or https:// address. If you have the archives, "
            f"put them in {folder}."
        )
    notice(TERMS)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in IMAGE_COUNTS.items():
        split = folder / name
        if split.exists():
            _check_unpacked(split, count)
        else:
            _get(f"{mirror.rstrip('/')}/{name}.zip", split, count)
        notice(f"{split}: {count:,} images")
    return folder


def _get(url: str, split: Path, count: int) -> None:
    own_copy, download = split.with_suffix(".zip"), split.with_suffix(".zip.part")
    archive = own_copy if own_copy.exists() else download
    if archive == download:
        _fetch(url, download)
    try:
        _unpack(archive, split, count)
    except (_BadArchive, BadZipFile, zlib.error, EOFError) as error:
        if archive == own_copy:
            raise UserError(f"{own_copy}: {error}. Remove it to have it fetched.") from None
        download.unlink()  # resuming would only keep the fault
        raise UserError(f"{shown(url)}: {error}. Try again, or name another --mirror.") from None
    download.unlink(missing_ok=True)


def _fetch(url: str, file: Path) -> None:
    """Complete `file` from `url`."""
    from mcg.data.transfer import CHUNK, Transfer  # slow to import

    start = file.stat().st_size if file.exists() else 0
    try:
        source = Transfer(url, start)
    except FileNotFoundError:
        raise UserError(f"{shown(url)}: not found (HTTP 404). Name another --mirror.") from None
    with source, file.open("ab") as output:
        count = -(-(source.size - start) // CHUNK) if source.size else None
        chunks = iter(lambda: source.read(CHUNK), b"")
        output.writelines(track(chunks, f"Fetching {file.stem}", count))


def _unpack(archive: Path, split: Path, count: int) -> None:
    with ZipFile(archive) as zipped:
        members = _members(zipped)
        for kind in _CONTENT:
            if (found := sum(path.parent.name == kind for path in members)) != count:
                raise _BadArchive(f"holds {found:,} {kind} instead of {count:,}")
        needed = sum(member.file_size for member in members.values())
        if needed > shutil.disk_usage(split.parent).free:
            raise UserError(f"{split}: needs {needed / 1e9:.1f} GB. Free some disk space.")
        with atomic_folder(split, data=True) as scratch:
            for path, member in track(members.items(), f"Unpacking {split.name}", len(members)):
                (scratch / path.parent).mkdir(exist_ok=True)
                with zipped.open(member) as source, (scratch / path).open("wb") as target:
                    shutil.copyfileobj(source, target)


def _members(zipped: ZipFile) -> dict[PurePosixPath, ZipInfo]:
    """Images and labels by the last two parts of their paths, so nothing can land elsewhere."""
    members = {}
    for member in zipped.infolist():
        path = PurePosixPath(member.filename.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise _BadArchive(f"holds the unsafe path {member.filename!r}")
        if _CONTENT.get(path.parent.name) == path.suffix and not path.name.startswith("."):
            members[PurePosixPath(*path.parts[-2:])] = member
    return members


def _check_unpacked(split: Path, count: int) -> None:
    for kind, suffix in _CONTENT.items():
        if (found := sum(1 for _ in split.glob(f"{kind}/[!.]*{suffix}"))) != count:
            raise UserError(
                f"{split}: holds {found:,} {kind} instead of {count:,}. Move it away to have it "
                "fetched again."
            )
