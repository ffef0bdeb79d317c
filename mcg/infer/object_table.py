"""The CSV file with one row for each object."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from mcg.detections import Detections
from mcg.detections.table import table_writer
from mcg.images.exif import Shot

OBJECTS_FILE = "objects.csv"
PHOTO_COLUMNS = tuple(f"photo_{field}" for field in Shot._fields)
MAP_COLUMNS = "longitude", "latitude", "x", "y", "width_m", "height_m"
FRAME_COLUMNS = "frame", "seconds"

# The source, its detections, and more columns: an array for each, or one value for all rows.
WriteObjects = Callable[[str, Detections, Mapping[str, Any]], None]


@contextmanager
def object_table(folder: Path, more: list[str]) -> Iterator[WriteObjects]:
    """`more` names the columns that follow the box. Those that a source lacks stay empty."""

    def write(source: str, found: Detections, values: Mapping[str, Any]) -> None:
        if found.tracks is not None:
            tracks = [track or None for track in found.tracks.tolist()]
            values = {**values, "track": np.array(tracks, object)}
        scores, xyxy = found.scores.astype(float).round(4), found.xyxy.astype(float).round(2)
        columns = [source, np.array(found.names, object), scores, *xyxy.T, *map(values.get, more)]
        cells = (c.tolist() if isinstance(c, np.ndarray) else repeat(c) for c in columns)
        rows(zip(*cells, strict=False))

    header = ["source", "class", "score", "left", "top", "right", "bottom", *more]
    with table_writer(folder / OBJECTS_FILE, header) as rows:
        yield write
