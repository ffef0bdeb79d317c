"""Scoring a split the size of VisDrone val: 548 images with 300 detections each."""

from dataclasses import replace

import pytest

from mcg.data.dataset import open_dataset
from mcg.data.formats.visdrone import CLASSES
from mcg.eval.results import read_results, write_results
from mcg.eval.score import score
from tests.eval.scenes import items, plausible


@pytest.fixture(scope="module")
def case(real_data):
    val = list(open_dataset(real_data / "visdrone-mini").split("val"))
    samples = [replace(val[i % len(val)], name=f"image{i}") for i in range(548)]
    return samples, plausible(samples)


@pytest.mark.parametrize(
    ("protocol", "engine"), [("coco", "numpy"), ("visdrone", "numpy"), ("coco", "pycocotools")]
)
def test_score(benchmark, case, protocol, engine):
    benchmark.group = "score 548 images"
    rounds = 1 if engine == "pycocotools" else 3
    scores = benchmark.pedantic(score, (*case, CLASSES, protocol, engine), rounds=rounds)
    assert 0 < scores.metrics["AP"] < 100


@pytest.mark.parametrize("format", ["visdrone", "coco"])
def test_read_results(benchmark, case, tmp_path, format):
    benchmark.group = "read 548 images' results"
    write_results(tmp_path, format, items(*case))
    found = benchmark.pedantic(read_results, (tmp_path, case[0], CLASSES), rounds=3)
    assert sum(map(len, found)) == 548 * 300
