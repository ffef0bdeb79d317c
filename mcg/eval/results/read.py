"""Read anyone's results, and refuse those that would score as something they are not."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mcg.data.formats import visdrone
from mcg.data.formats.table import first_true
from mcg.data.sample import Sample
from mcg.detections import Detections
from mcg.detections.class_map import ClassMap
from mcg.detections.classes import Classes, match_names
from mcg.detections.write import COCO_FILE
from mcg.errors import UserError
from mcg.eval.classes import check_classes
from mcg.eval.results.coco_json import read_coco
from mcg.eval.results.numbering import check_numbering
from mcg.eval.results.rows import Rows
from mcg.eval.results.text import read_text
from mcg.eval.tables import Floats, Ints
from mcg.geometry.boxes import xywh_to_xyxy
from mcg.runtime.console import notice
from mcg.runtime.walk import suffix_of, walk

_ENOUGH_ROWS = 20  # for a pattern that all rows share to be no accident


def read_results(
    path: Path,
    samples: Sequence[Sample],
    classes: Classes,
    id_offset: int = 0,
    allow_missing: bool = False,
    class_map: ClassMap | None = None,
    listed: Classes | None = None,
) -> list[Detections]:
    """The detections of each sample, from a folder of text files or a COCO JSON file.

    `id_offset` is added to the results' class ids to give those of `classes`. With
    `allow_missing`, an image that has no VisDrone file has no detections. Where `class_map` made
    `classes` from the data's `listed` ones, ids are those of `listed`, and it maps the results too.
    """
    rows, listed = _read(path, samples, allow_missing), listed or classes
    _check_boxes(path, rows, samples)
    if rows.classes:
        own, ids = rows.classes, rows.ids
        check_classes(str(path), class_map.of(own).classes if class_map else own, classes, samples)
    elif rows.names:
        own, ids = _by_name(path, rows, listed, strict=class_map is None)
    else:
        ids = rows.ids + id_offset
        own = _with_unscored_categories(path, listed, ids, rows.scores)
    found = Detections(xywh_to_xyxy(rows.xywh), rows.scores, _labels(rows, ids, own), own)

    order = np.lexsort((-rows.scores, rows.images))
    counts = np.bincount(rows.images, minlength=len(samples))
    if len(empty := np.flatnonzero(counts == 0)):
        notice(
            f"{path}: images with no detections: {len(empty):,} of {len(samples):,} "
            f"(first: {samples[empty[0]].name})"
        )
    results = [found[part] for part in np.split(order, counts.cumsum())[:-1]]
    if not (rows.classes or rows.names) and listed == classes:
        check_numbering(path, results, samples, id_offset, rows.yolo)
    return list(map(class_map, results)) if class_map else results


def _by_name(path: Path, rows: Rows, classes: Classes, strict: bool) -> tuple[Classes, Floats]:
    """The classes that the rows name, and the rows' ids among them. Their own ids do not count."""
    names, ids = np.unique(np.array(rows.names), return_inverse=True)
    own = Classes(tuple(names.tolist()), tuple(range(len(names))))
    positions = np.array(match_names(own.names, classes.names))
    unnamed = [key for label, key in enumerate(classes.ids) if label not in positions]
    strangers = positions[ids] < 0
    # A zero for that class would hide that the results only call it something else.
    renamed = (strangers & np.isin(rows.ids, unnamed)) | strangers.all()
    if strict and (row := first_true(renamed)) is not None:
        raise UserError(
            f"{rows.place(row)}: the data has no class {own.names[ids[row]]!r}. It has "
            f"{', '.join(classes.names[:100])}. Say which is which, as in --classes "
            f"'{own.names[ids[row]]}={classes.names[0]},*'."
        )
    if strict and strangers.any():
        extra = ", ".join(names[positions < 0])
        notice(f"{path}: not scored, as the data has no such class: {extra}.")
    return own, ids.astype(np.float64)


def _read(path: Path, samples: Sequence[Sample], allow_missing: bool) -> Rows:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    if path.is_dir():
        files = [file for file in walk(path, output=True) if suffix_of(file) == ".txt"]
        if (path / COCO_FILE).is_file():
            if files:
                raise UserError(
                    f"{path}: holds both {COCO_FILE} and text files such as {files[0]}. Name the "
                    "JSON file itself, or move it away."
                )
            return read_coco(path / COCO_FILE, samples)
        if files:
            return read_text(path, files, samples, allow_missing)
    elif suffix_of(path.name) == ".json":
        return read_coco(path, samples)
    raise UserError(
        f"{path}: found no results. Name a folder with a .txt file for each image, or a COCO "
        ".json file."
    )


def _check_boxes(path: Path, rows: Rows, samples: Sequence[Sample]) -> None:
    corners, extents = rows.xywh[:, :2], rows.xywh[:, 2:]
    if len(negative := np.flatnonzero((extents < 0).any(1))):
        raise UserError(f"{rows.place(negative[0])}: a box's width and height cannot be negative.")
    if len(corners) < _ENOUGH_ROWS:
        return
    sizes = np.array([(sample.width, sample.height) for sample in samples])[rows.images]
    fix = "Write them as left, top, width, height in pixels of the original image."
    if rows.xywh.max() < 2:
        raise UserError(f"{path}: the boxes seem to be fractions of the image. {fix}")
    if (extents >= corners).all() and (corners + extents > sizes + 1).any(1).mean() > 0.25:
        raise UserError(f"{path}: the boxes seem to be left, top, right, bottom. {fix}")


def _with_unscored_categories(path: Path, classes: Classes, ids: Floats, scores: Floats) -> Classes:
    """VisDrone results may hold categories 0 and 11, which use up the toolkit's caps."""
    if classes != visdrone.CLASSES:
        return classes
    unscored = {11: "others"}
    # Results that count from 0 hold a category 0 too, but no 11. Label files give it score 0.
    if (ids == 11).any() or not scores[ids == 0].any():
        unscored[0] = "ignored region"
    extended = Classes((*classes.names, *unscored.values()), (*classes.ids, *unscored))
    if count := np.isin(ids, list(unscored)).sum():
        notice(f"{path}: detections of category 0 (ignored) or 11 (others), not scored: {count:,}")
    return extended


def _labels(rows: Rows, ids: Floats, classes: Classes) -> Ints:
    used, inverse = np.unique(ids, return_inverse=True)
    positions = {class_id: label for label, class_id in enumerate(classes.ids)}
    labels = np.array([positions.get(one, -1) for one in used.tolist()], np.int64)[inverse]
    if len(unknown := np.flatnonzero(labels < 0)):
        row = unknown[0]
        shifts = [s for s in (1, 0, -1) if set(np.unique(rows.ids + s).tolist()) <= set(positions)]
        fix = "Use the data's class ids."
        if shifts and not rows.classes:
            fix = f"If the results count from another number, pass --id-offset {shifts[0]}."
        known = ", ".join(
            f"{i} {name}" for i, name in list(zip(classes.ids, classes.names, strict=True))[:12]
        )
        more = ", ..." if len(classes) > 12 else ""
        raise UserError(f"{rows.place(row)}: class {ids[row]:g} is none of {known}{more}. {fix}")
    return labels
