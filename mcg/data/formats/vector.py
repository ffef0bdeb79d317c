"""Labels drawn on a map: polygons with a class, in GeoJSON, GeoPackage or a shapefile."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.coco_file import parse
from mcg.data.formats.fields import FLAGS
from mcg.data.formats.text import is_set
from mcg.detections.classes import clean_name
from mcg.errors import UserError
from mcg.images.raster import Raster, reproject
from mcg.runtime.extras import needs_extra

with needs_extra("geo"):
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

CLASS_FIELDS = "class", "class_name", "label", "category", "name"  # the first that is there counts
ONE_CLASS = "object"  # of labels that have no fields to name one
_NO_CLASS = {"id", "fid", "objectid", "score", "width_m", "height_m", "area", *FLAGS}
_POLYGONS = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON


class _Collection(msgspec.Struct):
    features: list[msgspec.Raw]


class Features(NamedTuple):
    path: Path
    crs: str
    shapes: NDArray[np.object_]  # polygons; None for a feature without geometry
    names: list[str]

    def place(self, row: int) -> str:
        return f"{self.path}: feature {row + 1}"

    def boxes_in(self, raster: Raster) -> NDArray[np.float64]:
        """(N, 4) xyxy: the bounds of each shape in the raster's pixels. NaN if it is empty."""
        assert raster.crs is not None
        try:
            moved = shapely.transform(
                self.shapes, lambda xy: raster.to_pixels(reproject(xy, self.crs, raster.crs))
            )
        except UserError as error:
            raise UserError(
                f"{self.path}: {error} GeoJSON without a crs member is in longitude and latitude."
            ) from None
        return shapely.bounds(moved).round(3).reshape(-1, 4)


def read_features(path: Path) -> Features:
    try:
        layers = [name for name, kind in pyogrio.list_layers(path) if kind]  # not QGIS's styles
        if len(layers) > 1:
            raise UserError(f"{path}: has the layers {', '.join(layers)}. Save the labels alone.")
        meta, _, geometry, values = pyogrio.raw.read(path, next(iter(layers), None), force_2d=True)
    except (DataSourceError, DataLayerError, UnicodeError) as error:
        raise UserError(f"{path}: cannot be read ({error}). Save it again.") from None
    if geometry is None or not len(geometry):
        raise UserError(f"{path}: holds no features.")
    if (listed := _listed(path)) > len(geometry):
        raise UserError(
            f"{path}: only {len(geometry):,} of its {listed:,} features can be read. Each needs "
            '"type": "Feature".'
        )
    if not meta["crs"]:
        raise UserError(f"{path}: has no CRS. Save it with one.")
    shapes = shapely.from_wkb(geometry, on_invalid="fix")
    names = _names(path, dict(zip(meta["fields"], values, strict=True)), len(shapes))
    features = Features(path, meta["crs"], shapes, names)
    for row, (shape, name) in enumerate(zip(shapes, names, strict=True)):
        if shape is not None and shapely.get_type_id(shape) not in _POLYGONS:
            raise UserError(
                f"{features.place(row)}: is a {shape.geom_type}, which gives no box. Draw "
                "polygons or rectangles, or buffer the points."
            )
        if not name:
            raise UserError(f"{features.place(row)}: has no class. Fill it in.")
    return features


def _listed(path: Path) -> int:
    """How many features a GeoJSON file lists. GDAL skips a malformed one without a word."""
    with suppress(UserError):  # GDAL reads more than JSON
        if path.suffix.lower() == ".geojson" and (found := parse(path, _Collection)):
            return len(found.features)
    return 0


def _names(path: Path, fields: dict[str, NDArray[Any]], count: int) -> list[str]:
    keys = {field.strip().lower(): field for field in fields}
    others = [field for key, field in keys.items() if key not in _NO_CLASS]
    field = next((keys[key] for key in CLASS_FIELDS if key in keys), None)
    if field is None and others:
        raise UserError(
            f"{path}: has no field named class; it has {', '.join(others)}. Rename the one that "
            "holds the class, or remove them if there is only one class."
        )
    names = [ONE_CLASS] * count if field is None else list(map(_text, fields[field].tolist()))
    for flag in FLAGS & keys.keys():
        marks = zip(names, fields[keys[flag]].tolist(), strict=True)
        names = ["ignore" if is_set(mark) else name for name, mark in marks]
    return names


def _text(value: object) -> str:
    if isinstance(value, float):  # whole numbers become floats where one is missing
        return "" if np.isnan(value) else f"{value:g}"
    return "" if value is None else clean_name(str(value))
