"""GeoTIFFs and vector labels for tests, with coordinates worked out apart from the product."""

import json

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.warp import transform as warp

UTM = "EPSG:32633"
NORTH_UP = Affine(0.05, 0, 500_000, 0, -0.05, 5_500_000)
TURNED = Affine(0.04, 0.03, 500_000, 0.03, -0.04, 5_500_000)  # also 5 cm a pixel


def write_raster(path, pixels, transform=NORTH_UP, crs=UTM, mask=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    shape = {"width": width, "height": height, "count": count, "dtype": pixels.dtype}
    options = {"driver": "GTiff", "crs": crs, "transform": transform} | shape | options
    with rasterio.open(path, "w", **options) as file:
        file.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
    return path


def on_map(x, y, transform=NORTH_UP):
    a, b, c, d, e, f = tuple(transform)[:6]
    return a * x + b * y + c, d * x + e * y + f


def rings(xyxy, transform=NORTH_UP, crs=UTM, to="EPSG:4326"):
    """(N, 5, 2): each box's closed outline."""
    xyxy = np.asarray(xyxy, float)
    x, y = on_map(xyxy[:, [0, 2, 2, 0, 0]].ravel(), xyxy[:, [1, 1, 3, 3, 1]].ravel(), transform)
    return np.stack(warp(crs, to, x, y), 1).reshape(-1, 5, 2)


def write_geojson(path, outlines, properties):
    features = [
        {"type": "Feature", "properties": one, "geometry": {"type": "Polygon", "coordinates": [r]}}
        for r, one in zip(np.asarray(outlines).tolist(), properties, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
