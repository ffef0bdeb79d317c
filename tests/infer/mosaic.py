"""A raster made of generated scenes, laid side by side."""

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.windows import Window

from mcg.data.scenes import SIDE, scene
from tests.infer.rasters import TURNED, UTM


def scenes(count, seed=0):
    """Each one's pixels, boxes and labels."""
    made = (scene(np.random.default_rng([seed, 9, number])) for number in range(count))
    return [
        (np.array(image), np.array([box for _, box in objects]), np.array([c for c, _ in objects]))
        for image, objects in made
    ]


def write_mosaic(path, side, parts, transform=TURNED):
    """Writes a COG, a row of scenes at a time. Returns the boxes and their labels."""
    rng, across, boxes, labels = np.random.default_rng(0), side // SIDE, [], []
    plain = path.with_suffix(".plain")
    shape = {"width": side, "height": side, "count": 3, "dtype": "uint8"}
    with rasterio.Env(GDAL_CACHEMAX=2**28):
        with rasterio.open(plain, "w", "GTiff", crs=UTM, transform=transform, **shape) as file:
            for row in range(across):
                chosen = [parts[i] for i in rng.integers(len(parts), size=across)]
                pixels = np.hstack([part[0] for part in chosen]).transpose(2, 0, 1)
                file.write(pixels, window=Window(0, SIDE * row, SIDE * across, SIDE))
                for column, (_, xyxy, classes) in enumerate(chosen):
                    boxes.append(xyxy + SIDE * np.array([column, row] * 2))
                    labels.append(classes)
        options = {"compress": "JPEG", "quality": 95, "overview_resampling": "average"}
        rasterio.shutil.copy(plain, path, "COG", **options)
    plain.unlink()
    return np.concatenate(boxes), np.concatenate(labels)
