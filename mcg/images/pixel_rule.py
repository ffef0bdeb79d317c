"""How 16-bit, floating-point and multi-band pixels become the 8-bit RGB that a model sees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mcg.errors import UserError

_SAMPLED = 2**20  # pixels of one image that decide a range
_TAIL = 0.5  # percent of the values at each end that may be outliers
_STUCK = 3  # values at each end that are taken for a sensor's hot or dead pixels
_REACH = 3  # how far the range follows them, in spans of the other values
_USUAL_TOPS = (1, 255, 65535)


@dataclass(frozen=True)
class PixelRule:
    """Three bands, and the values that become 0 and 255. 8-bit pixels are never scaled."""

    bands: tuple[int, ...] | None = None  # counted from 1; None for a grey or RGB image's own
    low: float | None = None  # None: each image gets a range of its own
    high: float | None = None

    @classmethod
    def of_bands(cls, bands: str | Sequence[int] | None) -> Self:
        """From `--bands`: three numbers such as "4,3,2", or one for a grey image."""
        if bands is None:
            return cls()
        parts = list(map(str, bands)) if isinstance(bands, list | tuple) else str(bands).split(",")
        if len(parts) not in (1, 3) or not all(p.strip().isdecimal() and int(p) for p in parts):
            raise UserError(f"--bands {bands}: give three band numbers from 1, such as 4,3,2.")
        return cls(tuple(map(int, parts)))

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> Self:
        """The inverse of `dataclasses.asdict`."""
        stored = stored or {}
        return replace(
            cls.of_bands(stored.get("bands")), low=stored.get("low"), high=stored.get("high")
        )

    def with_bands(self, bands: str | Sequence[int] | None) -> Self:
        """Another camera may hold the same bands in another order."""
        return self if bands is None else replace(self, bands=self.of_bands(bands).bands)

    def fitted(self, images: Iterable[NDArray[Any]]) -> Self:
        """With one range for all these (H, W, bands) arrays, such as a training set's."""
        ranges = [_range(_values(self._chosen(one))) for one in images if one.dtype != np.uint8]
        if not (known := [one for one in ranges if one]):
            return self
        lows, highs = zip(*known, strict=True)
        # Not the extremes, or one odd frame would flatten all the others.
        low, high = (
            np.percentile(lows, 5, method="lower"),
            np.percentile(highs, 95, method="higher"),
        )
        return replace(self, low=float(low), high=float(high))

    def settled(self, pixels: NDArray[Any]) -> Self:
        """This rule if its range suits the image, or else one with the image's own range.

        Parts of one picture, such as a map's windows, should all `apply` the rule of its overview.
        """
        if self.low is not None and self.high is not None and pixels.dtype != np.uint8:
            values = _values(self._chosen(pixels))
            if not len(values) or (
                self.low <= np.median(values) <= self.high
                # Another sensor's values may all fall on a few levels.
                and np.ptp(values) * 64 >= self.high - self.low
            ):
                return self
        return self.fitted([pixels])

    def apply(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        """(H, W) or (H, W, bands) to (H, W, 3), by this very range. NaN becomes black."""
        chosen = self._chosen(pixels)
        if chosen.dtype != np.uint8:
            low, high = self.low or 0.0, 1.0 if self.high is None else self.high
            with np.errstate(over="ignore", invalid="ignore"):
                levels = np.subtract(chosen, low, dtype=np.result_type(chosen, np.float32))
                # 256 equal steps, so that the full 16-bit range gives the upper byte.
                levels *= 256 / (high - low + (high == 65535))
            chosen = np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels).astype(np.uint8)
        return chosen if chosen.shape[2] == 3 else chosen.repeat(3, 2)

    def __call__(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        """A whole image as (H, W, 3) bytes."""
        return self.settled(pixels).apply(pixels)

    def _chosen(self, pixels: NDArray[Any]) -> NDArray[Any]:
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        count = pixels.shape[2]
        if self.bands and max(self.bands) <= count:
            return pixels[..., [band - 1 for band in self.bands]]
        if self.bands:
            raise UserError(f"has no band {max(self.bands)}, only {count}. Give other --bands.")
        if count not in (1, 3):
            raise UserError(f"has {count} bands. Choose three, as in --bands 3,2,1, or one.")
        return pixels


AS_IT_IS = PixelRule()  # for weights and data that have no rule of their own


def _values(pixels: NDArray[Any]) -> NDArray[np.float64]:
    """A sample of the values that were measured. Tools fill the rest with a round number."""
    step = int(np.ceil(np.sqrt(pixels.size / _SAMPLED))) or 1
    values = pixels[::step, ::step].astype(np.float64).ravel()
    values = values[np.abs(values) < 1e30]
    measured = values[~np.isin(values, (0, -9999, -10000, -32767, -32768, 65535))]
    return measured if len(measured) and np.ptp(measured) else values


def _range(values: NDArray[np.float64]) -> tuple[float, float] | None:
    """Small objects are outliers themselves, so it reaches well beyond most of the values."""
    if not len(values):
        return None
    stuck = min(_TAIL, 100 * _STUCK / len(values))
    least, low, high, most = np.percentile(
        values, [stuck, _TAIL, 100 - _TAIL, 100 - stuck]
    ).tolist()
    if least == most:
        least, most = float(values.min()), float(values.max())
    reach = _REACH * (high - low) or np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    # An ordinary photograph keeps its tones, and so does a blank image.
    top = next((top for top in _USUAL_TOPS if high <= top), None)
    if top and low >= 0 and (high - low >= top / 4 or high == low):
        return 0.0, float(top)
    return low, high if high > low else low + 1
