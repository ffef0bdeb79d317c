"""Finding georeferenced rasters with vector labels. Reading them needs the geo extra."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mcg.data.formats.base import FoundDataset
from mcg.data.formats.pairing import key_of
from mcg.data.formats.split_names import split_of
from mcg.errors import UserError
from mcg.images.pixel_rule import PixelRule
from mcg.runtime.console import notice
from mcg.runtime.walk import suffix_of, walk

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
VECTOR_SUFFIXES = frozenset({".geojson", ".gpkg", ".shp"})


class Pair(NamedTuple):
    name: str
    split: str | None
    raster: Path
    vector: Path


def find(path: Path, rule: PixelRule) -> FoundDataset | None:
    """From a folder, or from one of a raster and its labels."""
    root = path if path.is_dir() else path.parent
    if path.is_dir():
        files = walk(root)
    elif path.suffix.lower() in TIFF_SUFFIXES | VECTOR_SUFFIXES:
        files = sorted(file.name for file in root.iterdir() if not file.name.startswith("."))
    else:
        return None
    rasters, vectors = (
        [path.name]
        if path.is_file() and path.suffix.lower() in kinds
        else [file for file in files if suffix_of(file) in kinds]
        for kinds in (TIFF_SUFFIXES, VECTOR_SUFFIXES)
    )
    if not rasters or not vectors:
        return None
    pairs = [
        Pair(key_of(raster), split_of(raster), root / raster, root / vector)
        for raster, vector in _paired(root, rasters, vectors, quiet=path.is_file()).items()
    ]
    from mcg.data.formats.chips import cut

    return cut(pairs, rule)


def _paired(root: Path, rasters: list[str], vectors: list[str], quiet: bool) -> dict[str, str]:
    """A raster's labels have its name. Failing that, one file may label all the rasters."""
    namesakes = defaultdict(list)
    for vector in vectors:
        namesakes[key_of(vector)].append(vector)
    found = {raster: namesakes[key_of(raster)] for raster in rasters if key_of(raster) in namesakes}
    if found and not quiet:
        for file in sorted({*rasters, *vectors}.difference(found, *found.values())):
            notice(f"{root / file}: skipped, as no raster or labels share its name.")
    found = found or dict.fromkeys(rasters, vectors)
    for raster, (first, *others) in found.items():
        if others:
            raise UserError(
                f"{root / raster}: could be labelled by {first} or {others[0]}. Give the labels' "
                "file as the data, or give it alone the raster's name."
            )
    return {raster: vector for raster, (vector,) in found.items()}
