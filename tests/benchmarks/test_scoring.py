"""Scoring and reading 30 VisDrone images with 300 detections each, beside the usual tools."""

import json

import numpy as np
import pytest

from mcg.data.dataset import open_dataset
from mcg.data.formats.visdrone import CLASSES
from mcg.eval.results import read_results, write_results
from mcg.eval.score import score
from tests.eval.scenes import items, plausible


@pytest.fixture(scope="module")
def case(real_data):
    samples = open_dataset(real_data / "visdrone-mini").split("val")[:30]
    return samples, plausible(samples)


@pytest.mark.parametrize("protocol", ["coco", "visdrone"])
def test_score(race, case, protocol):
    """The VisDrone toolkit needs MATLAB, so pycocotools is the peer of both protocols."""
    assert 0 < score(*case, CLASSES, protocol).metrics["AP"] < 100
    peers = {"pycocotools": lambda: score(*case, CLASSES, "coco", "pycocotools")}
    race(lambda: score(*case, CLASSES, protocol), peers, floor=20)


@pytest.mark.parametrize(("format", "floor"), [("visdrone", 0.3), ("coco", 0.5)])
def test_read_results(race, case, tmp_path, format, floor):
    """The peers only parse. We also check every value, find each image and sort."""
    write_results(tmp_path, format, items(*case))
    assert sum(map(len, read_results(tmp_path, case[0], CLASSES))) == 30 * 300
    peers = {
        "visdrone": {"loadtxt": lambda: [np.loadtxt(f, delimiter=",") for f in tmp_path.iterdir()]},
        "coco": {"json": lambda: json.loads((tmp_path / "results.json").read_bytes())},
    }
    race(lambda: read_results(tmp_path, case[0], CLASSES), peers[format], floor)
