"""Results as a text file for each image, in VisDrone's columns or YOLO's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mcg.data.formats.table import NumberRows, first_true
from mcg.data.formats.text import read_lines
from mcg.data.sample import Sample
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.eval.results.rows import ImageNames, Rows
from mcg.eval.tables import Floats
from mcg.runtime.console import notice

VISDRONE, YOLO, TRACKED = 8, 6, 7  # values in a row
_COLUMNS = {
    VISDRONE: "VisDrone results have 8: left,top,width,height,score,category,-1,-1",
    YOLO: "YOLO results have 6: class x y width height score, as fractions of the image, "
    "and perhaps a track id",
}
_MOST_FRACTION = 2  # a box may cross the border, but not by the image's own size


def read_text(folder: Path, files: list[str], samples: Sequence[Sample], partial: bool) -> Rows:
    """With `partial`, an image that has no VisDrone file has no detections."""
    paths, strangers = _pair(folder, files, samples)
    table, counts = _read(list(paths.values()))
    images = np.repeat(np.array(list(paths), np.int64), counts)
    is_yolo = table.shape[1] != VISDRONE

    missing = [sample.name for image, sample in enumerate(samples) if image not in paths]
    # YOLO's tools write no file for an image without detections; the VisDrone toolkit needs one.
    if missing and not partial and (strangers or not is_yolo):
        stranger = f" {strangers[0]} names no image of this split." if strangers else ""
        raise UserError(
            f"{folder}: no file for {len(missing):,} of {len(samples):,} images (first: "
            f"{missing[0]}.txt).{stranger} Add a file for each, empty if nothing was detected, "
            "or pass --allow-missing to score them as empty."
        )
    if strangers:
        notice(
            f"{folder}: files that name no image of this split, skipped: {len(strangers):,} "
            f"(first: {strangers[0]})"
        )

    def place(row: int) -> str:
        # Read again, so that a place need not be kept for every row.
        return NumberRows(paths[images[row]]).place(int((images[:row] == images[row]).sum()))

    if not is_yolo:
        return Rows(images, table[:, :4], table[:, 4], table[:, 5], place)
    if (row := first_true(table[:, 1:5].max(1) > _MOST_FRACTION)) is not None:
        raise _wrong_columns(place(row), f"{table.shape[1]} values in pixels", *_COLUMNS)
    if (row := first_true(table[:, 5] > 1)) is not None and (table[:, 5] % 1 == 0).all():
        raise _wrong_columns(place(row), "its sixth value seems to be a track id", YOLO)
    sizes = np.array([(sample.width, sample.height) for sample in samples])[images]
    centres, extents = table[:, 1:3] * sizes, table[:, 3:5] * sizes
    xywh = np.hstack([centres - extents / 2, extents])
    return Rows(
        images, xywh, table[:, 5], table[:, 0], place, _named_classes(folder, table), yolo=True
    )


def _named_classes(folder: Path, table: Floats) -> Classes | None:
    """A list of names beside YOLO results says what their numbers mean, if it has them all."""
    if not (file := folder / "classes.txt").is_file():
        return None
    names = tuple(name for _, name in read_lines(file))
    return Classes(names, tuple(range(len(names)))) if table[:, 0].max() < len(names) else None


def _pair(
    folder: Path, files: list[str], samples: Sequence[Sample]
) -> tuple[dict[int, Path], list[str]]:
    """The file of each image that has one, and the files that belong to no image."""
    names = ImageNames(samples)
    paths: dict[int, Path] = {}
    strangers = []
    for file in files:
        path = folder / file
        image = names.find(file.rpartition(".")[0], str(path))
        if image is None:
            if path.name != "classes.txt":  # YOLO's labelling tools leave one
                strangers.append(file)
        elif paths.setdefault(image, path) != path:
            raise UserError(f"{path}: is for the same image as {paths[image]}. Keep one.")
    if not paths:
        raise UserError(
            f"{folder}: no file is named after an image of this split, such as "
            f"{samples[0].name}.txt. Check --data and --split."
        )
    return paths, strangers


def _read(paths: list[Path]) -> tuple[Floats, list[int]]:
    """All rows as one table, and how many each file gave. The first row sets the format."""
    values, counts = [], []
    width = 0
    for table in map(NumberRows, paths):
        if not width and len(table.widths):
            width = int(table.widths[0])
            if width not in (*_COLUMNS, TRACKED):
                raise _wrong_columns(table.place(0), f"{width} values", *_COLUMNS)
        if (row := first_true(table.widths != width)) is not None:
            raise _wrong_columns(table.place(row), f"{table.widths[row]} values", *_COLUMNS)
        values.append(table.values)
        counts.append(len(table.widths))
    return np.concatenate(values).reshape(-1, width or VISDRONE), counts


def _wrong_columns(place: str, found: str, *widths: int) -> UserError:
    return UserError(f"{place}: {found}. {'. '.join(_COLUMNS[width] for width in widths)}.")
