"""A 20,000 px orthomosaic through the whole `mcg predict` command, with the demo's model.

Times are CPU times on one thread, so reading and writing count in full, though they can overlap.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from time import process_time, sleep

import numpy as np
import pyogrio
import pytest
import shapely
import torch
from rasterio.warp import transform
from scipy.spatial import KDTree

from mcg import Detector
from mcg.allocator import keep_freed_memory
from mcg.data.scenes import CLASSES, SIDE
from mcg.demo import demo
from mcg.infer.tiling.tiles import grid
from tests.infer.mosaic import scenes, write_mosaic
from tests.infer.rasters import TURNED, UTM, on_map


def matches(true, true_labels, found, labels):
    """The distance between centres for each true box that is found at an IoU of 0.5."""
    centres = [(xyxy[:, :2] + xyxy[:, 2:]) / 2 for xyxy in (true, found)]
    distance, near = KDTree(centres[1]).query(centres[0], [1, 2])
    a, b = true[:, None], found[near]
    both = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    areas = sum((xyxy[..., 2:] - xyxy[..., :2]).prod(2) for xyxy in (a, b))
    right = (both >= (areas - both) / 2) & (labels[near] == true_labels[:, None])
    return np.where(right, distance, np.inf).min(1)[right.any(1)]


def boxes_in(geojson):
    """Back in the raster's pixels."""
    _, _, geometry, (names, *_) = pyogrio.raw.read(geojson)
    x, y = transform("EPSG:4326", UTM, *shapely.get_coordinates(shapely.from_wkb(geometry)).T)
    corners = np.stack(on_map(np.array(x), np.array(y), ~TURNED), 1).reshape(-1, 5, 2)
    return np.hstack([corners.min(1), corners.max(1)]), np.array(list(map(CLASSES.index, names)))


@pytest.mark.parametrize("side", [20_000])
def test_a_large_cog(benchmark, request, tmp_path, side):
    keep_freed_memory()
    if not (folder := request.config.cache.mkdir("demo")).joinpath("detections").exists():
        demo(folder)
    detector, parts = Detector.load(folder / "run", device="cpu"), scenes(300)
    true = write_mosaic(tmp_path / "map.tif", side, parts)
    batch = torch.stack([torch.from_numpy(part[0]) for part in parts[: detector.batch]])
    command = [sys.executable, "-m", "mcg", "predict", folder / "run", tmp_path / "map.tif"]
    command += ["--out", tmp_path / "out", "--format", "geojson", "--device", "cpu"]
    bare, peaks, threads = [], [], torch.get_num_threads()

    def run():
        child = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
        torch.set_num_threads(1)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:  # meanwhile, under the same load
            start = process_time()
            detector.runner(batch)
            bare.append((process_time() - start) / len(batch))
            peaks.extend(
                re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            )
            sleep(1)
        torch.set_num_threads(threads)
        assert ended[1] == 0
        return ended[2]

    usage = benchmark.pedantic(run)
    seconds = usage.ru_utime + usage.ru_stime
    found = boxes_in(tmp_path / "out/map.geojson")
    errors = matches(*true, *found)
    alone = [
        matches(xyxy, labels, one.xyxy, one.labels)
        for (_, xyxy, labels), one in zip(parts, detector([p[0] for p in parts]), strict=True)
        if len(one) > 1
    ]
    figures = {
        "cpu_seconds": seconds,
        "rate": np.median(bare) * len(grid(side, side, SIDE, SIDE)) / seconds,
        "peak_gib": max(map(int, peaks)) / 2**20,  # ru_maxrss would count this process too
        "objects": len(found[0]),
        "recall": 100 * len(errors) / len(true[0]),
        "recall_one_by_one": 100 * sum(map(len, alone)) / sum(len(part[1]) for part in parts),
        "precision": 100 * len(errors) / len(found[0]),
        "median_error_px": np.median(errors),
        "within_a_pixel": 100 * np.mean(errors <= 1),
        "within_a_pixel_one_by_one": 100 * np.mean(np.concatenate(alone) <= 1),
    }
    benchmark.extra_info.update(figures)
    print(*(f"{name} {value:.2f}" for name, value in figures.items()), sep="\n")
    assert figures["peak_gib"] < 2 and figures["rate"] >= 0.8
    assert figures["recall"] >= figures["recall_one_by_one"] - 2 and figures["median_error_px"] < 1
