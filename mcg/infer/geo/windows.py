"""Detection in a raster of any size: overlapping tiles, at the scale of training."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, pairwise, product, takewhile
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from mcg.detections import Detections
from mcg.detections.detections import Origin
from mcg.errors import UserError
from mcg.images.raster import Patch, Raster
from mcg.infer.duplicates import distinct
from mcg.infer.geo.objects import MapObjects
from mcg.infer.tiling.frames import Frame
from mcg.infer.tiling.seams import TRUSTED, Seen, merge
from mcg.infer.tiling.tiles import Windows, grid
from mcg.runtime.console import notice, track
from mcg.runtime.parallel import parallel_map

if TYPE_CHECKING:
    from mcg.infer.detector import Detector

STRIP_PIXELS = 2**22  # about so many are read at once
BLOCK, HALO = 32, 2  # tiles are merged in blocks of this side, with so many more around them
MOST_ZOOM = 8  # an object that must be enlarged more was a pixel or two
OVERVIEW_SIDE = 4096


class _Row(NamedTuple):
    """What a row of tiles found. Small arrays kept for each tile would fragment the heap."""

    found: Detections
    columns: NDArray[np.int64]  # of each box's tile, in order


def detect_raster(
    detector: "Detector", path: Path | str, threshold: float | None = None
) -> MapObjects:
    """Find the objects in a GeoTIFF of any size, in bounded memory.

    Args:
        detector: If it was trained on rasters, this one is resampled to their metres per pixel.
        path: A GeoTIFF, BigTIFF or COG file.
        threshold: The lowest score kept. By default the detector's own.
    """
    with closing(Raster(Path(path).expanduser(), detector.pixel_rule)) as raster:
        return objects_in(detector, raster, threshold, Event())


def objects_in(
    detector: "Detector", raster: Raster, threshold: float | None, stop: Event
) -> MapObjects:
    """Once `stop` is set, the tiles that remain are skipped."""
    least = detector.threshold if threshold is None else threshold
    size = raster.scaled(_zoom(detector, raster))
    windows = grid(*size, detector.size.width, detector.size.height)
    windows = windows.reshape(len(np.unique(windows[:, 1])), -1, 4)  # by row and column
    rows = dict(_by_row(_detect(detector, raster, size, windows, least, stop)))
    frame = Seen(np.array([0.0, 0.0, *size]), _nothing(detector))
    blocks = _merged(rows, windows, frame, least, detector.nms_iou)
    found = Seen(frame.window, _joined([frame.found, *blocks])).clipped().found
    xyxy = found.xyxy * np.tile(np.divide((raster.width, raster.height), size), 2)
    found = replace(found, xyxy=xyxy, origin=Origin(raster.path))
    return MapObjects(found[np.argsort(-found.scores, kind="stable")], raster)


def overview(objects: MapObjects) -> Image.Image:
    """A reduced picture of the raster, with its boxes."""
    raster, found = objects.raster, objects.detections
    size = raster.scaled(min(1, OVERVIEW_SIDE / max(raster.width, raster.height)))
    zoom = np.tile(np.divide(size, (raster.width, raster.height)), 2)
    return replace(found, xyxy=found.xyxy * zoom).draw(Image.fromarray(raster.read(size).pixels))


def _zoom(detector: "Detector", raster: Raster) -> NDArray[np.float64]:
    """The pixels of the network's input for one of the raster's, along x and y."""
    size, tiling = np.array([detector.size.width, detector.size.height]), detector.tiling
    if detector.tile == 0:
        return size / np.array(tiling.extent(raster.width, raster.height))
    side = tiling.side or size.max()
    zoom = size / tiling.shape(side)
    trained, own = detector.metres_per_pixel, raster.pixel_metres
    if detector.tile or own is None:
        return zoom
    if trained is None:
        if max(raster.width, raster.height) > side:
            notice(
                f"{raster.path}: the weights record no metres per pixel, so it is read in tiles "
                f"of {side:,} px ({side * own.min():.3g} m). --tile sets the side."
            )
        return zoom * own / own.min()  # square on the ground, which pixels in degrees are not
    change = f"{raster.path}: has {own.max():.3g} m per pixel, and training had {trained:.3g}."
    if own.max() > MOST_ZOOM * trained:
        raise UserError(
            f"{change} Objects cannot be seen at that scale. If the raster's CRS is wrong, "
            "correct it, or set a tile's side in pixels with --tile."
        )
    if raster.scaled(own / trained) != (raster.width, raster.height):
        notice(f"{change} Resampling it.")
    return zoom * own / trained


def _detect(
    detector: "Detector",
    raster: Raster,
    size: tuple[int, int],
    windows: Windows,
    least: float,
    stop: Event,
) -> Iterator[tuple[int, int, Detections]]:
    """The row, column and boxes of each tile that has data."""
    width, height = detector.size.width, detector.size.height
    step = max(1, STRIP_PIXELS // (width * height))
    strips = list(product(range(len(windows)), range(0, windows.shape[1], step)))
    waiting: deque[tuple[tuple[int, int], NDArray[np.bool_]]] = deque()  # for their detections

    def read(strip: tuple[int, int]) -> tuple[int, int, Patch]:
        row, start = strip
        part = windows[row, start : start + step]
        return row, start, raster.read(size, [*part[0, :2], *part[-1, 2:]])

    def frames() -> Iterator[Frame]:
        wanted = takewhile(lambda _: not stop.is_set(), strips)
        with closing(parallel_map(read, wanted, workers=1, ahead=1)) as patches:
            for row, start, patch in track(patches, "Detecting", len(strips)):
                pixels = torch.from_numpy(patch.pixels).to(detector.device)
                lefts = windows[row, start : start + step, 0] - windows[row, start, 0]
                for column, left in enumerate(lefts.tolist(), start):
                    if (valid := patch.valid[:, left : left + width]).any() and not stop.is_set():
                        waiting.append(((row, column), valid))
                        yield Frame(pixels[:, left : left + width], width, height)

    for found in detector.detect(frames(), TRUSTED * least):  # a weaker piece may complete a box
        place, valid = waiting.popleft()
        x, y = _centres(found).astype(int).clip(0, (width - 1, height - 1)).T
        moved = replace(found, xyxy=found.xyxy + windows[place][[0, 1, 0, 1]])
        yield *place, moved[valid[y, x]]


def _by_row(tiles: Iterator[tuple[int, int, Detections]]) -> Iterator[tuple[int, _Row]]:
    for row, group in groupby(tiles, lambda tile: tile[0]):
        _, columns, parts = zip(*group, strict=True)
        yield row, _Row(_joined(parts), np.repeat(columns, list(map(len, parts))))


def _merged(
    rows: dict[int, _Row], windows: Windows, frame: Seen, least: float, nms_iou: float
) -> Iterator[Detections]:
    """Merging all tiles at once would take time by the square of their number."""

    def tiles_near(block: tuple[int, int]) -> Iterator[Seen]:
        down, across = (range(i * BLOCK - HALO, (i + 1) * BLOCK + HALO) for i in block)
        for row in filter(rows.__contains__, down):
            ends = rows[row].columns.searchsorted([*across, across.stop]).tolist()
            for column, (first, last) in zip(across, pairwise(ends), strict=True):
                if last > first:
                    yield Seen(windows[row, column].astype(float), rows[row].found[first:last])

    starts = windows[0, ::BLOCK, 0], windows[::BLOCK, 0, 1]  # of the blocks, along x and y
    for block in product(range(len(starts[1])), range(len(starts[0]))):
        if not (near := list(tiles_near((block[0], block[1])))):
            continue
        found = merge(near, frame)
        found = distinct(found[found.scores >= least], nms_iou, across_classes=True)
        # Each object goes to the block in which its centre lies.
        column, row = (
            np.searchsorted(edges[1:], centres, "right")
            for edges, centres in zip(starts, _centres(found).T, strict=True)
        )
        yield found[(row == block[0]) & (column == block[1])]


def _centres(found: Detections) -> NDArray[np.floating]:
    return (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2


def _nothing(detector: "Detector") -> Detections:
    boxes, scores = np.zeros((0, 4)), np.zeros(0, np.float32)
    return Detections(boxes, scores, np.zeros(0, np.int64), detector.classes)


def _joined(parts: Sequence[Detections]) -> Detections:
    xyxy, scores, labels = (
        np.concatenate([getattr(part, field) for part in parts])
        for field in ("xyxy", "scores", "labels")
    )
    return Detections(xyxy, scores, labels, parts[0].classes)
