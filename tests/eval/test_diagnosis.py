import pytest

from mcg.data.formats.visdrone import CLASSES
from mcg.eval.score import score
from tests.eval.oracles import hits_at_half_overlap
from tests.eval.scenes import detections, random_case, sample

A, B, C, D, NOWHERE = ([x, 10, 10, 10] for x in (0, 20, 40, 60, 200))


def test_each_kind_of_mistake_is_told_apart():
    labelled = sample("a", [A, B, C, D], [0, 0, 1, 0])
    found = detections([A, B, NOWHERE, D, NOWHERE], [0.9, 0.8, 0.7, 0.6, 0.1], [0, 1, 2, 0, 0])
    scores = score([labelled], [found], CLASSES)
    assert scores.threshold == 0.6
    assert scores.rates == {"precision": 50, "recall": 50, "F1": 50}
    cells = scores.diagnosis.confusions
    assert cells == {(0, 0): 2, (0, 1): 1, (1, 10): 1, (10, 2): 1}
    assert scores.diagnosis.misses.xywh.tolist() == [B, C]
    assert scores.diagnosis.false_alarms.xywh.tolist() == [B, NOWHERE]
    assert scores.per_class[0].metrics["recall"] == pytest.approx(200 / 3)


@pytest.mark.parametrize("seed", range(5))
def test_no_other_threshold_has_a_better_f1(seed):
    samples, found = random_case(seed, extras=False)
    objects = sum(len(one.labels) for one in samples)
    f1 = {}
    for threshold in {float(value) for one in found for value in one.scores}:
        kept = [one[one.scores >= threshold] for one in found]
        hits = sum(map(hits_at_half_overlap, samples, kept))
        f1[threshold] = 200 * hits / (objects + sum(map(len, kept)))
    scores = score(samples, found, CLASSES)
    assert scores.rates["F1"] == pytest.approx(max(f1.values()))
    assert f1[scores.threshold] == pytest.approx(max(f1.values()))
    for threshold, expected in f1.items():
        given = score(samples, found, CLASSES, threshold=threshold)
        assert given.rates["F1"] == pytest.approx(expected)
