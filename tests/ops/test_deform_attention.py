import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcg import ops
from mcg.ops import cases
from tests.ops.harness import check, check_with_nan, everywhere, examples

SHAPES = {
    "batch 0": {"batch": 0},
    "batch 1": {"batch": 1},
    "batch 33": {"batch": 33, "queries": 1, "channels": 8},
    "batch 65": {"batch": 65, "queries": 1, "channels": 4},
    "no queries": {"queries": 0},
    "odd channels": {"channels": 5},
    "wide": {"channels": 256},
    "eight levels": {"shapes": [(n, 9 - n) for n in range(1, 9)], "points": 1},
}


@everywhere
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(device, dtype, shape, shared):
    check(cases.attention(**SHAPES[shape], shared=shared), device, dtype)


@everywhere
def test_points_on_pixel_centres_and_edges(device, dtype):
    case = cases.attention(shapes=[(4, 4), (2, 2)])
    case.inputs["xy"] = torch.randint_like(case.inputs["xy"], -3, 12) / 8
    check(case, device, dtype)


def test_a_point_is_x_then_y_from_the_outer_edges():
    value = torch.arange(1.0, 7).view(1, 6, 1, 1)  # two rows of three
    xy = torch.tensor([[5 / 6, 0.25], [0.5, 0.5], [0, 0.75]]).view(1, 3, 1, 1, 1, 2)
    output = ops.deformable_attention(value, [(2, 3)], xy, torch.ones(1, 3, 1, 1, 1))
    assert output.flatten().tolist() == pytest.approx([3, 3.5, 2])


@everywhere
@pytest.mark.parametrize("far", [2.0**31, 1e30, math.inf])
def test_far_points_sample_zero(device, dtype, far):
    case = cases.attention()
    case.inputs["xy"][0, ..., 0], case.inputs["xy"][1, 2, ..., 1] = far, -far
    assert not check(case, device, dtype)["output"][0].any()


@everywhere
def test_a_nan_point_spoils_its_own_head_only(device, dtype):
    case = cases.attention()
    case.inputs["xy"][1, 2, 0, 1, 1, 0] = math.nan
    found = check_with_nan(case, device, dtype, "xy")
    assert found["output"].isnan().any(3).nonzero().tolist() == [[1, 2, 0]]
    assert found["gradient of value"].isfinite().all()


@everywhere
@examples
@given(
    shapes=st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=4),
    heads=st.integers(1, 3),
    channels=st.sampled_from([1, 3, 4, 8, 12, 16, 40]),
    points=st.integers(1, 4),
    shared=st.booleans(),
)
def test_any_geometry(device, dtype, shapes, heads, channels, points, shared):
    check(cases.attention(2, 3, heads, channels, shapes, points, shared), device, dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shapes": [(6, 5), (3, 3)]}, r"expected shape \(2, 39, 2, 32\) but got \(2, 36, 2, 32\)"),
        ({"shapes": [(6, 6)]}, "a height and a width for each"),
        ({"shapes": [(6, 6), (0, 1)]}, "a level is empty"),
        ({"shapes": [(2**32 + 6, 5), (3, 2)]}, "more pixels than the values"),
        ({"value": torch.zeros(2, 36, 3, 32)}, "bad head count"),
        ({"xy": torch.zeros(2, 5, 2, 2, 3, 3)}, "expected shape"),
        ({"weights": torch.zeros(2, 5, 2, 6)}, "bad tensor shape"),
    ],
)
def test_bad_arguments(change, message):
    case = cases.attention()
    with pytest.raises(RuntimeError, match=message):
        case.op(**case.inputs | change)
