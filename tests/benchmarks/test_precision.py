"""AP on each fast path, against that of the plain model in float32 on the reference ops.

MCG_WEIGHTS names a model that was trained on visdrone-mini.
"""

import os

import pytest
import torch

from mcg import Detector, ops
from mcg.data.dataset import open_dataset
from mcg.eval.score import score
from mcg.model.folding.inference import Folded
from mcg.model.weights import Weights
from tests.benchmarks.settings import gpu

pytestmark = pytest.mark.skipif("MCG_WEIGHTS" not in os.environ, reason="set MCG_WEIGHTS")


def ap(detector, split):
    return score(split, list(detector.candidates(split)), detector.classes).metrics["AP"]


@pytest.fixture(scope="module")
def reference(mini):
    weights, split = Weights.load(os.environ["MCG_WEIGHTS"]), open_dataset(mini).split("val")
    detector = Detector(weights, device="cpu", dtype=torch.float32)
    detector.runner.model = Folded(weights.model, torch.float32)  # not folded
    with ops.reference_ops():
        return weights, split, ap(detector, split)


@pytest.mark.parametrize(
    ("device", "dtype"), [("cpu", "float32"), ("cpu", "bfloat16"), gpu("float16")]
)
def test_ap_is_within_a_tenth_of_a_point(benchmark, reference, capsys, device, dtype):
    weights, split, expected = reference
    detector = Detector(weights, device=device, dtype=getattr(torch, dtype))
    assert not capsys.readouterr().err, "every block is folded"
    found = benchmark.pedantic(ap, (detector, split))
    benchmark.extra_info.update(ap=found, reference_ap=expected)
    print(f"\n{device}, {dtype}: AP {found:.3f}, against {expected:.3f}")
    assert abs(found - expected) <= 0.1
