"""Which frames of a video to take."""

import re
from math import ceil, inf
from typing import NamedTuple

from mcg.errors import UserError

RECONNECT = 30.0  # seconds


class VideoOptions(NamedTuple):
    track: bool = False
    every: int = 1
    start: float = 0  # seconds
    end: float = inf
    reconnect: float = RECONNECT

    @staticmethod
    def of(
        track: bool, every: int, start: float | str, end: float | str | None, reconnect: float
    ) -> "VideoOptions":
        """From values as a user gives them."""
        first, last = _seconds("--start", start), inf if end is None else _seconds("--end", end)
        if every < 1:
            raise UserError(f"--every {every}: give 1 or more.")
        if last <= first:
            raise UserError(f"--end {end}: give a time after --start.")
        if not reconnect >= 0:
            raise UserError(f"--reconnect {reconnect}: give 0 or more seconds.")
        return VideoOptions(track, every, first, last, reconnect)

    def frames_in(self, length: int | None, rate: float) -> int | None:
        """About how many frames are taken from a video of `length` frames."""
        frames = min(length or inf, self.end * rate) - self.start * rate
        return None if frames == inf else max(1, ceil(frames / self.every))


def _seconds(option: str, time: float | str) -> float:
    text = time.strip() if isinstance(time, str) else f"{time:f}"
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", text):
        raise UserError(f"{option} {time}: give seconds, MM:SS or HH:MM:SS.")
    return sum(float(part) * 60**i for i, part in enumerate(reversed(text.split(":"))))
