"""Where the op tests run, and how a case is checked there."""

import pytest
import torch
from hypothesis import HealthCheck, settings

from mcg.ops import native
from mcg.ops.case import CPU_DTYPES, GPU_DTYPES, TOLERANCE, error

SIMULATED = native.on_gpu(torch.empty(0))  # see simulator/
examples = settings(
    max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def _targets(device, dtypes, marks=()):
    return [
        pytest.param(device, dtype, id=f"{device}-{str(dtype)[6:]}", marks=marks)
        for dtype in dtypes
    ]


_GPU = _targets("cuda", GPU_DTYPES, pytest.mark.gpu)
_CPU = _targets("cpu", GPU_DTYPES if SIMULATED else CPU_DTYPES)
on_gpu = pytest.mark.parametrize(("device", "dtype"), _GPU)


def everywhere(test):
    """Runs a test for each device and type, and again for the simulator and each CPU build."""
    test.everywhere = True  # which `pytest -k` can select
    return pytest.mark.parametrize(("device", "dtype"), _CPU + _GPU)(test)


def assert_agree(actual, expected, dtype):
    assert actual.keys() == expected.keys()
    errors = {name: error(actual[name], expected[name]) for name in expected}
    assert max(errors.values()) <= TOLERANCE[dtype], errors


def check(case, device, dtype, lay_out=None):
    """Compares a case with its reference, and returns its results."""
    case = case.to(device, dtype)
    expected = case.expected()
    if lay_out:
        case.inputs = {name: lay_out(tensor) for name, tensor in case.inputs.items()}
    actual = case.results(lay_out or torch.clone)
    assert actual["output"].dtype in (dtype, torch.int64)
    assert_agree(actual, expected, dtype)
    return actual


def check_with_nan(case, device, dtype, position):
    """The kernels give a NaN position no gradient. The references give it NaN along one axis."""
    case = case.to(device, dtype)
    expected, actual = case.expected(), case.results()
    expected[f"gradient of {position}"].nan_to_num_()
    assert_agree(actual, expected, dtype)
    return actual


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor


def strided(tensor):
    return torch.stack([tensor, torch.full_like(tensor, 77)], -1)[..., 0]


def misaligned(tensor):
    """The same strides, one element into a buffer."""
    buffer = tensor.new_empty(tensor.numel() + 1)
    return buffer.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)


def misaligned_channels_last(tensor):
    return misaligned(channels_last(tensor))
