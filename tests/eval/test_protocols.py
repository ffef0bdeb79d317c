import csv
import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from mcg.data.formats.visdrone import CLASSES
from mcg.detections.classes import Classes
from mcg.eval import matching
from mcg.eval.score import score
from tests.eval.oracles import coco_files, pycocotools_metrics, toolkit_metrics
from tests.eval.scenes import detections, perfect, random_case, sample, xyxy

PROTOCOLS = ["coco", "visdrone"]
seeds = st.integers(0, 2**32)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def close(expected, tolerance=1e-9):
    return pytest.approx(expected, abs=tolerance, nan_ok=True)


@seeded
@given(seeds)
def test_coco_equals_pycocotools(seed):
    samples, found = random_case(seed)
    assume(any(map(len, found)))
    expected = pycocotools_metrics(*coco_files(samples, found, CLASSES))
    assert score(samples, found, CLASSES).metrics == close(expected)


@seeded
@given(seeds)
def test_visdrone_equals_the_toolkits_steps(seed):
    samples, found = random_case(seed)
    scores = score(samples, found, CLASSES, "visdrone")
    assume(scores.objects)
    assert scores.metrics == close(toolkit_metrics(samples, found))


@pytest.mark.parametrize("seed", [0, 1])
def test_both_protocols_cap_crowded_images(seed, monkeypatch):
    monkeypatch.setattr(matching, "_BLOCK", 1000)
    samples, found = random_case(seed, most=1500)
    assert max(map(len, found)) > 700
    expected = pycocotools_metrics(*coco_files(samples, found, CLASSES))
    assert score(samples, found, CLASSES).metrics == close(expected)
    assert score(samples, found, CLASSES, "visdrone").metrics == close(
        toolkit_metrics(samples, found)
    )


def test_visdrone_equals_the_official_toolkit(real_data, tmp_path, cli):
    case = real_data / "toolkit-case"
    shutil.copytree(case / "annotations", tmp_path / "annotations")
    (tmp_path / "images").mkdir()
    for row in csv.DictReader((case / "sizes.csv").read_text().splitlines()):
        size = int(row["width"]), int(row["height"])
        Image.new("L", size).save(tmp_path / "images" / f"{row['stem']}.jpg")
    options = ("--results", case / "results", "--protocol", "visdrone", "--json")
    scores = json.loads(cli("eval", "--data", tmp_path, *options)[1])
    expected = json.loads((case / "expected.json").read_text())
    assert {name: scores[name] for name in expected} == close(expected, 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_pycocotools_can_be_the_engine(seed, capsys):
    samples, found = random_case(seed)
    ours, theirs = (score(samples, found, CLASSES, engine=e) for e in ("numpy", "pycocotools"))
    assert ours.metrics == close(theirs.metrics)
    for our, their in zip(ours.per_class, theirs.per_class, strict=True):
        assert our.metrics == close(their.metrics)
    np.testing.assert_allclose(ours.precision50, theirs.precision50, atol=1e-12)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_order_of_images_does_not_matter(protocol):
    samples, found = random_case(5)
    forward = score(samples, found, CLASSES, protocol)
    backward = score(reversed(samples), found[::-1], CLASSES, protocol)
    assert forward.to_json() == backward.to_json()


def test_of_two_equally_close_objects_the_later_is_taken():
    earlier, later, between = [10, 10, 20, 20], [18, 10, 20, 20], [14, 10, 20, 20]
    samples = [sample("a", [earlier, later], [0, 0], image_id=1)]
    found = [detections([between, earlier], [0.9, 0.8], [0, 0])]
    assert pycocotools_metrics(*coco_files(samples, found, CLASSES))["AP50"] == close(100)
    assert [score(samples, found, CLASSES, p).metrics["AP50"] for p in PROTOCOLS] == [100, 100]


def test_a_width_is_rounded_as_its_file_gives_it():
    # 10.5 rounds to 11 columns, of which 5 are ignored; as 10 it would be dropped.
    left = next(x for x in np.arange(12001, 12050) / 100 if (x + 10.5) - x < 10.5)
    box = [left, 20, 10.5, 10]
    labelled = sample("a", [box], [0], ignored_xyxy=xyxy([[100, 1, 25, 100]]))
    assert score([labelled], [detections([box], [1], [0])], CLASSES, "visdrone").objects == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("ids", [(1, 2, 3), (0, 1, 2), (3, 7, 90)])
def test_perfect_detections_score_100(protocol, ids):
    classes = Classes(("a", "b", "c"), ids)
    samples, _ = random_case(1, extras=False)
    scores = score(samples, perfect(samples, classes), classes, protocol)
    assert scores.metrics["AP"] == close(100)
    assert scores.rates == {"precision": 100, "recall": 100, "F1": 100}
    assert [one.id for one in scores.per_class] == list(ids)


@pytest.mark.parametrize("job", [("coco",), ("visdrone",), ("coco", "pycocotools")])
def test_no_detections_score_0_and_no_objects_score_nothing(job):
    box = [[5, 5, 10, 10]]
    blind = score([sample("a", box, [0])], [detections()], CLASSES, *job)
    assert (blind.metrics["AP"], blind.threshold) == (0, 0.5)
    for found in (detections(), detections(box, [0.9], [0])):
        empty = score([sample("a")], [found], CLASSES, *job)
        assert all(map(math.isnan, empty.metrics.values()))
        assert json.loads(json.dumps(empty.to_json(), allow_nan=False))["AP"] is None


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_diverged_model_scores_0(protocol):
    box = [5, 5, 10, 10]
    found = detections([box, [np.nan] * 4], [np.nan, 0.9], [0, 0])
    scores = score([sample("a", [box], [0])], [found], CLASSES, protocol)
    assert (scores.metrics["AP"], scores.threshold) == (0, 0.5)


def test_classes_are_matched_by_name():
    boxes = [[5, 5, 10, 10], [50, 50, 10, 10], [90, 90, 10, 10]]
    own = Classes(("boat", "Awning tricycle", "car"), (0, 1, 2))
    found = detections(boxes, [0.9, 0.8, 0.7], [2, 1, 0], own)
    scores = score([sample("a", boxes[:2], [3, 7])], [found], CLASSES)
    assert scores.metrics["AP"] == scores.rates["precision"] == 100


def test_scoring_does_not_import_torch():
    code = "import sys, mcg.eval.benchmark, mcg.eval.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
