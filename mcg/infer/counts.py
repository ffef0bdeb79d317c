"""Counts by class: in each image or frame, of distinct objects, across lines and in zones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mcg.detections import Classes, Detections
from mcg.detections.table import Cells, WriteRows, table_writer
from mcg.infer.summary import OBJECTS, SIGHTINGS

if TYPE_CHECKING:
    from mcg.infer.regions import Line, Zone

IMAGES = "images"  # the source of the totals over all photos and rasters


@dataclass
class _Track:
    first: Cells  # frame and seconds
    last: Cells = ()
    frames: int = 0
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # summed scores

    @property
    def label(self) -> int:
        return max(self.votes, key=self.votes.__getitem__)


class Counts:
    """Writes the tables of counts into `folder`. `files` closes them."""

    def __init__(
        self,
        folder: Path,
        files: ExitStack,
        classes: Classes,
        timed: bool,
        tracking: bool,
        lines: Sequence["Line"],
        zones: Sequence["Zone"],
    ) -> None:
        self.classes, self.tracking, self.lines, self.zones = classes, tracking, lines, zones
        self.totals: dict[str, Counter[str]] = defaultdict(Counter)  # over all sources

        def table(name: str, wanted: object, *header: str) -> WriteRows:
            path = folder / f"{name}.csv"
            return files.enter_context(table_writer(path, header)) if wanted else _ignore

        self._where = 3 if timed else 1
        where, by_class = ("source", "frame", "seconds")[: self._where], (*classes.names, "total")
        span = "first_frame", "first_seconds", "last_frame", "last_seconds", "frames"
        self._counts = table("counts", True, *where, *by_class)
        self._totals = table("totals", True, "source", "count", *by_class)
        self._zones = table("zones", zones, *where, "zone", *by_class)
        self._tracks = table("tracks", tracking, "source", "track", "class", *span)
        self._crossings = table("crossings", lines, *where, "line", "direction", "track", "class")
        self._restart()

    def _restart(self) -> None:
        self._sums = np.zeros((1 + len(self.zones), len(self.classes)), np.int64)
        self._seen: dict[int, _Track] = {}
        self._entered = [set[int]() for _ in self.zones]
        self._crossed: list[tuple[Cells, str, str, int]] = []  # where, line, direction, track
        for line in self.lines:
            line.restart()

    def add(self, where: Cells, found: Detections, tracked: Detections | None = None) -> None:
        """One image or frame. `where` is its source, then a frame's number and seconds."""
        where = [*where, None, None][: self._where]
        groups = [found.labels, *(found.labels[zone.holds(found)] for zone in self.zones)]
        whole, *inside = counts = [self._by_class(labels) for labels in groups]
        self._sums += counts
        self._counts([[*where, *whole, sum(whole)]])
        self._zones(
            [*where, z.name, *row, sum(row)] for z, row in zip(self.zones, inside, strict=True)
        )
        if tracked is None or tracked.tracks is None:
            return
        columns = tracked.tracks.tolist(), tracked.labels.tolist(), tracked.scores.tolist()
        for identity, label, score in zip(*columns, strict=True):
            track = self._seen.setdefault(identity, _Track(where[1:]))
            track.last, track.frames = where[1:], track.frames + 1
            track.votes[label] += score
        for zone, entered in zip(self.zones, self._entered, strict=True):
            entered.update(tracked.tracks[zone.holds(tracked)].tolist())
        for line in self.lines:
            self._crossed += [(where, line.name, *crossing) for crossing in line.crossings(tracked)]

    def finish(self, source: str, video: bool) -> None:
        """End one video, or all the images. A track's class is the one that it scored most as."""
        tracking, names = video and self.tracking, self.classes.names
        what = SIGHTINGS if video and not tracking else OBJECTS
        counts = [what, *(f"{what} in {zone.name}" for zone in self.zones)]
        rows = dict(zip(counts, self._sums.tolist(), strict=True))
        if tracking:
            labels = {identity: track.label for identity, track in self._seen.items()}
            groups: dict[str, Iterable[int]] = dict(
                zip(counts, [labels, *self._entered], strict=True)
            )
            for line in self.lines:
                for direction in line.directions:
                    crossed = [t for _, *way, t in self._crossed if way == [line.name, direction]]
                    groups[f"crossings of {line.name}, {direction}"] = crossed
            rows = {count: self._by_class([labels[t] for t in ts]) for count, ts in groups.items()}
            self._tracks(
                [source, identity, names[track.label], *track.first, *track.last, track.frames]
                for identity, track in sorted(self._seen.items())
            )
            self._crossings([*at, *way, t, names[labels[t]]] for at, *way, t in self._crossed)
        for count, row in rows.items():
            self._totals([[source, count, *row, sum(row)]])
            self.totals[count].update(dict(zip(names, row, strict=True)))
        self._restart()

    def _by_class(self, labels: Sequence[int] | np.ndarray) -> list[int]:
        return np.bincount(np.asarray(labels, np.int64), minlength=len(self.classes)).tolist()


def _ignore(rows: Iterable[Cells]) -> None:
    """Stands for a table that was not asked for."""
