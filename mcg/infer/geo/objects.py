"""Detections with their places on the ground, and the vector files that hold them."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.detections import Detections
from mcg.errors import UserError
from mcg.files import atomic_file
from mcg.images.raster import CORNERS, WGS84, Points, Raster, reproject
from mcg.runtime.extras import needs_extra

with needs_extra("geo"):
    import pyogrio.raw
    import shapely


@dataclass(frozen=True)
class MapObjects:
    """The objects in a raster. Every array has a row for each of `detections`."""

    detections: Detections  # in the raster's pixels
    raster: Raster

    def __len__(self) -> int:
        return len(self.detections)

    def only(self, *names: str | Iterable[str]) -> "MapObjects":
        """Those of the named classes."""
        return MapObjects(self.detections.only(*names), self.raster)

    @property
    def crs(self) -> str:
        """The raster's coordinate reference system, as WKT."""
        check_placed(self.raster, on_earth=False)
        assert self.raster.crs is not None
        return self.raster.crs.to_wkt()

    @cached_property
    def corners(self) -> Points:
        """(N, 4, 2): each box's corners in the raster's CRS."""
        check_placed(self.raster, on_earth=False)
        return self.raster.to_map(self.detections.xyxy[:, CORNERS])

    @cached_property
    def lonlat(self) -> Points:
        """(N, 2): each centre's longitude and latitude in WGS 84."""
        check_placed(self.raster, on_earth=True)
        return reproject(self.corners.mean(1), self.crs, WGS84)

    @cached_property
    def metres(self) -> Points:
        """(N, 2): each box's size on the ground, along the raster's rows and its columns."""
        return self.raster.metres(self.corners)

    def columns(self) -> dict[str, NDArray[np.float64]]:
        """What a table can say of each object's place: nothing if the raster has no CRS."""
        columns: dict[str, NDArray[np.float64]] = {}
        if self.raster.on_earth:
            columns["longitude"], columns["latitude"] = self.lonlat.round(9).T
        if self.raster.crs:
            columns["x"], columns["y"] = self.corners.mean(1).round(9 if self._in_degrees else 4).T
            columns["width_m"], columns["height_m"] = self.metres.round(3).T
        return columns

    @property
    def _in_degrees(self) -> bool:
        return self.raster.crs is not None and self.raster.crs.is_geographic

    def save(self, path: Path | str) -> None:
        """Write a `.geojson` file in WGS 84, or a `.gpkg` file in the raster's CRS."""
        path = Path(path)
        if (kind := path.suffix.lower()) not in (".geojson", ".gpkg"):
            raise UserError(f"{path}: give a name that ends in .geojson or .gpkg.")
        check_placed(self.raster, on_earth=kind == ".geojson")
        fields = {
            "class": np.array(self.detections.names, object),
            "score": self.detections.scores.astype(np.float64).round(4),
            "width_m": self.metres[:, 0].round(3),
            "height_m": self.metres[:, 1].round(3),
        }
        # With RFC 7946, GDAL goes to WGS 84, turns rings anticlockwise and cuts them at 180°.
        geojson = {"RFC7946": "YES", "COORDINATE_PRECISION": "9"}
        with atomic_file(path) as scratch, _any_extension():
            pyogrio.raw.write(
                str(scratch.absolute()),
                shapely.to_wkb(shapely.polygons(self.corners)),
                list(fields.values()),
                list(fields),
                layer="objects",
                driver="GeoJSON" if kind == ".geojson" else "GPKG",
                geometry_type="Polygon",
                crs=self.crs,
                layer_options=geojson if kind == ".geojson" else None,
            )


def check_placed(raster: Raster, on_earth: bool) -> None:
    if raster.crs is None:
        raise UserError(
            f"{raster.path}: has no CRS and transform, so its objects have no place on a map. "
            "Export it as a GeoTIFF (gdalwarp applies control points), or use --format csv."
        )
    if on_earth and not raster.on_earth:
        raise UserError(
            f"{raster.path}: its CRS is local, with no longitude and latitude. Use --format gpkg."
        )


def _any_extension() -> warnings.catch_warnings:
    """GDAL warns of a scratch file's extension."""
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)
