import math
from functools import partial

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mcg import ops
from mcg.ops import cases, deform_conv
from mcg.ops.case import TOLERANCE, Case, error
from tests.ops.harness import assert_agree, check, check_with_nan, everywhere, examples

SHAPES = {
    "batch 0": {"batch": 0},
    "batch 1": {"batch": 1},
    "batch 33": {"batch": 33, "channels": 8, "size": 2},
    "batch 65": {"batch": 65, "channels": 4, "size": (1, 2)},
    "stride 2": {"stride": 2},
    "uneven window": {"kernel": (2, 3), "stride": (2, 1), "padding": (0, 3), "dilation": (1, 2)},
    "1×1": {"kernel": 1, "padding": 0},
    "groups": {"groups": 2},
    "depthwise": {"channels": 6, "groups": 6},
    "offset groups": {"offset_groups": 4},
    "unlike groups": {"channels": 24, "groups": 3, "offset_groups": 2},
    "odd channels": {"channels": 7},
    "wide": {"channels": 264, "size": 3},
}


def check_with_torchvision(case, device, dtype):
    actual = check(case, device, dtype)
    peer = partial(torchvision.ops.deform_conv2d, **case.op.keywords)
    assert_agree(actual, Case(peer, case.to("cpu", dtype).inputs).expected(), dtype)


@everywhere
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(device, dtype, shape):
    check_with_torchvision(cases.deform_conv(**SHAPES[shape]), device, dtype)


@everywhere
@pytest.mark.parametrize("absent", ["mask", "bias"])
def test_optional_arguments(device, dtype, absent):
    case = cases.deform_conv()
    del case.inputs[absent]
    check_with_torchvision(case, device, dtype)


@everywhere
def test_integer_offsets_on_and_over_the_border(device, dtype):
    case = cases.deform_conv(size=3)
    case.inputs["offset"] = torch.randint_like(case.inputs["offset"], -3, 4)
    check_with_torchvision(case, device, dtype)


@everywhere
@pytest.mark.parametrize("far", [2.0**31, 1e30, math.inf])
def test_huge_offsets_sample_zero(device, dtype, far):
    case = cases.deform_conv()
    case.inputs["offset"][0, 0::2], case.inputs["offset"][1, 3, 2] = far, -far
    output = check(case, device, dtype)["output"]
    assert torch.equal(output[0, :, 0, 0].cpu(), case.inputs["bias"].to(dtype))


@everywhere
def test_a_nan_offset_spoils_its_own_pixel_only(device, dtype):
    case = cases.deform_conv()
    case.inputs["offset"][1, 4, 2, 3] = math.nan
    found = check_with_nan(case, device, dtype, "offset")
    assert found["output"].isnan().any(1).nonzero().tolist() == [[1, 2, 3]]
    assert found["gradient of input"].isfinite().all()


@everywhere
def test_a_large_batch_goes_in_parts(device, dtype, monkeypatch):
    monkeypatch.setattr(deform_conv, "MAX_COLUMN_ELEMENTS", 2 * 5 * 7 * 9 * 8)
    check_with_torchvision(cases.deform_conv(batch=5, channels=8), device, dtype)


def test_parts_keep_no_columns_and_outlive_reference_ops(monkeypatch):
    monkeypatch.setattr(deform_conv, "MAX_COLUMN_ELEMENTS", 1)
    case, saved = cases.deform_conv(), []
    input = case.leaves()["input"]
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with ops.reference_ops(), hooks:
        output = case()
    assert max(tensor.numel() for tensor in saved) < input[0].numel() * 9
    actual, expected = (torch.autograd.grad(y.sum(), input)[0] for y in (output, case()))
    assert error(actual, expected) < TOLERANCE[torch.float32]


@pytest.mark.parametrize("count", [2, 8])
def test_threads_share_one_image(threads, count):
    threads(count)
    check(cases.deform_conv(batch=1, channels=128), "cpu", torch.float32)


@everywhere
@examples
@given(data=st.data())
def test_any_geometry(device, dtype, data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    groups, offset_groups = pair(1, 3)
    case = cases.deform_conv(
        channels=groups * offset_groups * data.draw(st.sampled_from([1, 3, 4, 8])),
        size=pair(5, 7),
        kernel=pair(1, 3),
        stride=pair(2, 3),
        padding=pair(0, 2),
        dilation=pair(1, 2),
        groups=groups,
        offset_groups=offset_groups,
    )
    check_with_torchvision(case, device, dtype)


def test_zero_offsets_give_a_plain_convolution():
    input, offset, weight, bias, _ = cases.deform_conv().inputs.values()
    output = ops.deform_conv2d(input, 0 * offset, weight, bias, 1, 1)
    assert error(output, F.conv2d(input, weight, bias, 1, 1)) < TOLERANCE[torch.float32]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_output_has_the_layout_of_the_input(layout):
    case = cases.deform_conv()
    case.inputs["input"] = case.inputs["input"].contiguous(memory_format=layout)
    assert case().is_contiguous(memory_format=layout)


def check_long_columns(device, dtype):
    """One image whose columns hold over 2³¹ elements. Its last rows must equal a crop's."""
    side, channels, window = 484, 1024, [3, 3, 1, 1, 1, 1, 1, 1]
    input = torch.randn(1, side, side, channels, device=device, dtype=dtype)
    offset = torch.randint(-7, 8, (1, side, side, 1, 9, 2), device=device) / 8
    mask = torch.rand(1, side, side, 1, 9, device=device)

    def last_rows(gather, start):
        leaves = [t[:, start:].detach().requires_grad_() for t in (input, offset, mask)]
        columns = gather(*leaves, window)
        rows = columns[:, -1].detach().clone()
        seed = columns.detach().zero_()  # in the columns' own memory
        seed[:, -1] = 1
        grads = torch.autograd.grad(columns, leaves, seed)
        return columns.numel(), dict(enumerate([rows, *(grad[:, -3:] for grad in grads)]))

    elements, actual = last_rows(deform_conv.deform_columns, 0)
    assert elements > 2**31 + side * 9 * channels
    assert_agree(actual, last_rows(deform_conv.deform_columns, -4)[1], dtype)


@pytest.mark.gpu
def test_over_two_billion_column_elements():
    if torch.cuda.mem_get_info()[0] < 8 * 2**30:
        pytest.skip("needs 8 GiB of free GPU memory")
    check_long_columns("cuda", torch.float16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": torch.zeros(32, 5, 7)}, "4-dimensional"),
        ({"input": torch.zeros(2, 32, 5, 7, dtype=torch.int32)}, "floating-point"),
        ({"input": torch.zeros(2, 33, 5, 7)}, "whole groups"),
        ({"offset": torch.zeros(2, 17, 5, 7)}, r"offset must be \(2, 18 ×"),
        ({"offset": torch.zeros(1, 18, 5, 7)}, "offset must be"),
        ({"offset": torch.zeros(2, 54, 5, 7)}, "offset must be"),
        ({"mask": torch.zeros(2, 9, 5, 6)}, "mask must match"),
        ({"bias": torch.zeros(5)}, "bias must match"),
        ({"stride": 0}, "must be > 0"),
        ({"padding": -1}, "must not be negative"),
        ({"dilation": 9}, "larger than the padded input"),
    ],
)
def test_bad_arguments(change, message):
    case = cases.deform_conv()
    with pytest.raises(RuntimeError, match=message):
        case.op(**case.inputs | change)
