"""GeoTIFF files of any size, read a window at a time."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcg.errors import UserError
from mcg.images.pixel_rule import AS_IT_IS, PixelRule
from mcg.runtime.extras import needs_extra

with needs_extra("geo"):
    import rasterio
    from rasterio import warp
    from rasterio._err import CPLE_BaseError  # GDAL's errors have no public name
    from rasterio.crs import CRS
    from rasterio.enums import ColorInterp, MaskFlags, Resampling
    from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
    from rasterio.windows import Window

GREY = 114  # fills no-data, as it fills what an image leaves of the network's input
WGS84, _EARTH_CENTRED = "EPSG:4326", "EPSG:4978"
CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])  # indexes an xyxy box, going round it
_CACHE_BYTES = 2**28  # GDAL's own limit is a twentieth of the machine's memory

Points = NDArray[np.float64]  # (..., 2): x and y, or longitude and latitude


class Patch(NamedTuple):
    pixels: NDArray[np.uint8]  # (H, W, 3) RGB
    valid: NDArray[np.bool_]  # (H, W): False where there is no data


class Raster:
    def __init__(self, path: Path, rule: PixelRule = AS_IT_IS) -> None:
        self.path, self.rule, self._lock = path, rule, threading.Lock()
        with (
            self._reading(),
            warnings.catch_warnings(category=NotGeoreferencedWarning, action="ignore"),
        ):
            # One driver only: others, such as VRT, read whatever files and URLs a file names.
            self._file = rasterio.open(path.absolute(), driver="GTiff")
            self.width, self.height = self._file.width, self._file.height
            self.transform = self._file.transform
        self.crs: CRS | None = None if self.transform.is_identity else self._file.crs or None

    def close(self) -> None:
        with self._lock:
            self._file.close()

    @property
    def on_earth(self) -> bool:
        """False without a CRS, and for a site's local one."""
        return self.crs is not None and (self.crs.is_projected or self.crs.is_geographic)

    def to_map(self, pixels: ArrayLike) -> Points:
        """From pixels, where (0, 0) is the first pixel's outer corner, to the raster's CRS."""
        return _apply(self.transform, pixels)

    def to_pixels(self, points: ArrayLike) -> Points:
        return _apply(~self.transform, points)

    def metres(self, corners: Points) -> Points:
        """(N, 2): the ground length of the first two sides of (N, 3 or more, 2) map corners."""
        assert self.crs is not None
        if self.on_earth:  # a projection's own unit can be far off: Web Mercator's by half at 60°
            x, y = corners[:, :3].reshape(-1, 2).T
            centred = warp.transform(self.crs, _EARTH_CENTRED, x, y, np.zeros_like(x))
            points = np.stack(centred, 1).reshape(-1, 3, 3)
        else:
            points = corners[:, :3] * self.crs.units_factor[1]
        return np.linalg.norm(np.diff(points, axis=1), axis=2)

    @cached_property
    def pixel_metres(self) -> NDArray[np.float64] | None:
        """The ground width and height of the middle pixel."""
        if self.crs is None:
            return None
        middle = np.add([self.width / 2, self.height / 2], [[(0, 0), (1, 0), (1, 1)]])
        return self.metres(self.to_map(middle))[0]

    def scaled(self, zoom: ArrayLike) -> tuple[int, int]:
        """The width and height at `zoom`, which is one number or two. Nearly 1 is taken as 1."""
        zoom = np.where(abs(np.subtract(zoom, 1)) < 0.02, 1, zoom)  # resampling would only blur
        width, height = (zoom * np.array([self.width, self.height])).round().clip(1).tolist()
        return int(width), int(height)

    def read(self, size: tuple[int, int], xyxy: ArrayLike | None = None) -> Patch:
        """A window of the raster resampled to `size` (width, height). It may reach past the end."""
        left, top, right, bottom = (0, 0, *size) if xyxy is None else np.asarray(xyxy).tolist()
        width, height = min(right, size[0]) - left, min(bottom, size[1]) - top
        x, y = self.width / size[0], self.height / size[1]
        window = Window(left * x, top * y, width * x, height * y)
        pixels = np.full((bottom - top, right - left, 3), GREY, np.uint8)
        valid = np.zeros(pixels.shape[:2], bool)
        valid[:height, :width] = inside = self._valid(window, (height, width))
        if inside.any():
            bands = self._bands(window, (height, width))
            pixels[:height, :width] = (
                bands if bands.dtype == np.uint8 else self._scaling.apply(bands)
            )
            if not inside.all():
                pixels[~valid] = GREY
        return Patch(pixels, valid)

    def valid(self, size: tuple[int, int]) -> NDArray[np.bool_]:
        """(H, W): where the raster, resampled to `size` (width, height), has data."""
        return self._valid(None, size[::-1])

    def _valid(self, window: Window | None, shape: tuple[int, int]) -> NDArray[np.bool_]:
        with self._reading():
            kinds = self._file.colorinterp
            if ColorInterp.alpha in kinds:  # GDAL heeds it only as band 2 or 4, without no-data
                band = kinds.index(ColorInterp.alpha) + 1
                return self._file.read(band, window=window, out_shape=shape) > 0
            flags = self._file.mask_flag_enums[0]
            if MaskFlags.all_valid in flags:
                return np.ones(shape, bool)
            # A no-data value hides a pixel only where all bands have it: pure red has no blue.
            bands = [1] if MaskFlags.per_dataset in flags else self._masking_bands()
            masks = self._file.read_masks(bands, window=window, out_shape=(len(bands), *shape))
        return masks.any(0)

    def _masking_bands(self) -> list[int]:
        """Where there is data is known before three of many bands have been chosen."""
        return self._colour_bands if self.rule.bands else list(self._file.indexes)

    @cached_property
    def _colour_bands(self) -> list[int]:
        kinds, chosen = list(self._file.colorinterp), self.rule.bands
        if chosen and max(chosen) > len(kinds):
            raise UserError(f"{self.path}: has no band {max(chosen)}. Give other --bands.")
        if chosen:
            return list(chosen)
        if all(colour in kinds for colour in _RGB):
            return [kinds.index(colour) + 1 for colour in _RGB]
        bands = [band for band, kind in enumerate(kinds, 1) if kind != ColorInterp.alpha]
        if len(bands) not in (1, 3):
            raise UserError(
                f"{self.path}: has {len(bands)} bands. Choose three, as in --bands 3,2,1."
            )
        return bands

    def _bands(
        self, window: Window | None, shape: tuple[int, int], blend: bool = True
    ) -> NDArray[Any]:
        """(H, W, 1 or 3), as stored."""
        with self._reading():
            bands = np.empty((*shape, len(self._colour_bands)), self._file.dtypes[0])
            palette = self._file.colorinterp[0] == ColorInterp.palette
            self._file.read(
                self._colour_bands,
                out=bands.transpose(2, 0, 1),
                window=window,
                resampling=Resampling.bilinear if blend and not palette else Resampling.nearest,
            )
            if not palette:
                return bands
            colours = np.array(list(self._file.colormap(1).values()), np.uint8)
        return colours[bands[..., 0], :3]

    @cached_property
    def _scaling(self) -> PixelRule:
        """One range for the whole raster, or each window would get a contrast of its own."""
        return replace(self.rule, bands=None).settled(self._values)

    @property
    def deep_values(self) -> NDArray[np.float64] | None:
        """Some of its values from all over, if they need scaling. No-data is NaN."""
        return None if self._file.dtypes[0] == "uint8" else self._values

    @property
    def _values(self) -> NDArray[np.float64]:
        shape = self.scaled(min(1, 1024 / max(self.width, self.height)))[::-1]
        values = self._bands(None, shape, blend=False).astype(np.float64)
        values[~self._valid(None, shape)] = np.nan
        return values

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock, rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
                yield
        except RasterioError as error:
            cause = error.__cause__ or error
            raise UserError(f"{self.path}: cannot be decoded ({cause}). Replace it.") from None


_RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue


def reproject(points: Points, source: CRS | str, target: CRS | str) -> Points:
    x, y = points.reshape(-1, 2).T
    try:
        return np.stack(warp.transform(source, target, x, y), 1).reshape(points.shape)
    except (CPLE_BaseError, CRSError) as error:
        raise UserError(f"its coordinates do not fit its CRS ({str(error)[:100]}).") from None


def _apply(transform: rasterio.Affine, points: ArrayLike) -> Points:
    matrix = np.array(tuple(transform)).reshape(3, 3)[:2]
    return np.asarray(points, np.float64) @ matrix[:, :2].T + matrix[:, 2]
