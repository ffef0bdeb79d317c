"""Lines that objects cross and zones that they occupy, through the `supervision` library."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcg.detections import Detections
from mcg.detections.classes import clean_name
from mcg.errors import UserError
from mcg.runtime.extras import needs_extra

with needs_extra("track"):
    import supervision

# The middle of a box, by this fraction of its sides, must be wholly past a line. A box that
# jitters on the line then adds no crossings.
MIDDLE = 0.2
FARTHEST = 30_000  # px; supervision holds a zone as a mask that starts at the image's corner


class Region:
    """From `"x,y,x,y,..."`, `"name=x,y,x,y,..."`, or the points themselves."""

    kind: str

    def __init__(self, given: str | ArrayLike, number: int) -> None:
        name = ""
        values: ArrayLike | Sequence[str] = given
        if isinstance(given, str):
            name, _, text = given.rpartition("=")
            values = re.findall(r"[^\s,;()\[\]]+", text)
        self.name, self.given = clean_name(name) or f"{self.kind} {number}", given
        try:
            self.points = np.array(values, np.float64).reshape(-1, 2)
        except ValueError:
            raise self.refused("give the x and y of each point, with commas between") from None
        if not (abs(self.points) <= FARTHEST).all():
            raise self.refused(f"give pixels of the image, up to {FARTHEST:,}")
        if self.points.size and (abs(self.points) <= 1).all():
            raise self.refused("give pixels of the image, not fractions of it")

    @property
    def caption(self) -> str:
        return self.name

    def refused(self, fix: str) -> UserError:
        return UserError(f"--{self.kind} {self.given!s}: {fix}.")

    def check(self, width: int, height: int) -> None:
        if (self.points.min(0) >= (width, height)).any() or (self.points.max(0) <= 0).any():
            raise self.refused(f"it lies outside the image, which is {width}×{height}")


class Line(Region):
    kind = "line"

    def __init__(self, given: str | ArrayLike, number: int) -> None:
        super().__init__(given, number)
        if len(self.points) != 2 or (self.points[0] == self.points[1]).all():
            raise self.refused("give its two ends, as x1,y1,x2,y2")
        # supervision's "in" is up through a line that runs right, and right through one going down.
        axis = int(abs(self.points[1] - self.points[0]).argmax())
        self.points = self.points[self.points[:, axis].argsort()]
        self.directions = ("right", "left") if axis else ("up", "down")
        self.restart()

    def restart(self) -> None:
        """For another video, whose identities begin again."""
        self._crossed = dict.fromkeys(self.directions, 0)
        start, end = (supervision.Point(*point) for point in self.points.tolist())
        self._line = supervision.LineZone(start, end)

    @property
    def caption(self) -> str:
        return f"{self.name}: " + ", ".join(f"{n} {way}" for way, n in self._crossed.items())

    def crossings(self, tracked: Detections) -> Iterator[tuple[str, int]]:
        """The direction and the identity of each object that crosses in this frame."""
        assert tracked.tracks is not None
        xyxy = tracked.xyxy
        middle = replace(tracked, xyxy=xyxy + (xyxy[:, [2, 3, 0, 1]] - xyxy) * (1 - MIDDLE) / 2)
        for direction, crossed in zip(
            self.directions, self._line.trigger(middle.to_supervision()), strict=True
        ):
            self._crossed[direction] += int(crossed.sum())
            yield from ((direction, track) for track in tracked.tracks[crossed].tolist())


class Zone(Region):
    kind = "zone"

    def __init__(self, given: str | ArrayLike, number: int) -> None:
        super().__init__(given, number)
        if len(self.points) == 2:  # a rectangle's opposite corners
            self.points = self.points.ravel()[[[0, 1], [2, 1], [2, 3], [0, 3]]]
        if len(self.points) < 3 or np.linalg.matrix_rank(self.points - self.points[0]) < 2:
            raise self.refused("give a rectangle's opposite corners, or a polygon's corners")
        corners = self.points.round().astype(np.int64)
        self._zone = supervision.PolygonZone(corners, [supervision.Position.CENTER])

    def holds(self, found: Detections) -> NDArray[np.bool_]:
        """Whether each box's centre is inside."""
        return self._zone.trigger(replace(found, tracks=None).to_supervision())


def regions(
    lines: Sequence[str | ArrayLike], zones: Sequence[str | ArrayLike]
) -> tuple[list[Line], list[Zone]]:
    made = (
        [Line(given, number) for number, given in enumerate(lines, 1)],
        [Zone(given, number) for number, given in enumerate(zones, 1)],
    )
    for kind in made:
        if len({region.name for region in kind}) < len(kind):
            raise kind[-1].refused(f"give each {kind[-1].kind} a name of its own")
    return made
