import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcg import ops
from mcg.ops.assignment import WORST, assign_reference
from tests.ops.harness import everywhere, examples


def check_cheapest(cost, count, device, dtype):
    """Ties leave the matching open, so its cost is compared with SciPy's."""
    cost, count = cost.to(dtype), torch.tensor(count, dtype=torch.int64)
    matched = ops.assign(cost.to(device), count.to(device)).cpu()
    expected = assign_reference(cost.double(), count)
    assert matched.shape == expected.shape
    bounded = cost.double().nan_to_num(WORST).clamp(-WORST, WORST)
    for costs, present, *answers in zip(bounded, count, matched, expected, strict=True):
        objects = answers[0][answers[0] >= 0].tolist()
        assert len(set(objects)) == len(objects) == (answers[1] >= 0).sum()
        assert all(index < present for index in objects)
        ours, best = (math.fsum(costs[a[a >= 0], a >= 0].tolist()) for a in answers)
        assert ours == pytest.approx(best, rel=0, abs=1e-5)


@everywhere
@pytest.mark.parametrize(
    ("objects", "queries"), [(0, 5), (5, 0), (1, 1), (20, 70), (33, 33), (70, 20)]
)
def test_sizes(device, dtype, objects, queries):
    count = [0, min(objects, 1), objects // 2, objects]
    check_cheapest(torch.randn(4, objects, queries), count, device, dtype)


@everywhere
@pytest.mark.parametrize("problems", [0, 1, 33, 65])
def test_batches(device, dtype, problems):
    check_cheapest(torch.randn(problems, 4, 3), [i % 5 for i in range(problems)], device, dtype)


@everywhere
def test_the_densest_image(device, dtype):
    check_cheapest(torch.rand(1, 902, 300), [902], device, dtype)


@everywhere
@pytest.mark.parametrize("values", [1, 3])
def test_ties(device, dtype, values):
    check_cheapest(torch.randint(values, (3, 50, 40)), [30, 40, 50], device, dtype)


@everywhere
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_costs_that_are_not_finite(device, dtype, bad):
    cost = torch.randn(4, 12, 9)
    cost[0], cost[1, 2], cost[2, :, 4] = bad, bad, bad
    cost[3][torch.rand(12, 9) < 0.5] = bad
    check_cheapest(cost, [12, 7, 12, 9], device, dtype)


@everywhere
def test_counts_out_of_range_are_clamped(device, dtype):
    check_cheapest(torch.randn(2, 4, 6), [-1, 2**40], device, dtype)


@everywhere
@examples
@given(objects=st.integers(1, 40), queries=st.integers(1, 40), spread=st.sampled_from([2, 200]))
def test_any_problem(device, dtype, objects, queries, spread):
    cost = torch.randint(-spread, spread, (2, objects, queries))
    check_cheapest(cost, [objects, objects // 2], device, dtype)


@pytest.mark.parametrize(
    ("count", "message"), [(torch.tensor([1]), "expected shape"), (torch.ones(2), "types")]
)
def test_bad_counts(count, message):
    with pytest.raises(RuntimeError, match=message):
        ops.assign(torch.zeros(2, 3, 4), count)
