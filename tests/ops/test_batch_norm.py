import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mcg import ops
from mcg.ops import cases
from mcg.ops.case import error
from mcg.ops.norm.spans import column_sums
from tests.ops.harness import DEVICES, check, everywhere, examples

shapes = st.tuples(
    st.integers(2, 3), st.sampled_from([1, 3, 8, 24, 64]), st.integers(1, 20), st.integers(2, 20)
)
activations = st.sampled_from([None, "relu", "silu"])


@everywhere
@examples
@given(
    shapes, activations, st.sampled_from([None, "residual", "normed"]), st.booleans(), st.booleans()
)
def test_any_norm(device, dtype, shape, activation, plus, later, training):
    check(cases.batch_norm(shape, activation, plus, later, training), device, dtype)


@everywhere
@pytest.mark.parametrize("shape", [(2, 258, 2, 2), (1, 16, 48, 50), (2, 6, 4, 6)])
def test_wide_and_long_maps(device, dtype, shape):
    check(cases.batch_norm(shape), device, dtype)
    check(cases.halves(shape), device, dtype)


@everywhere
@pytest.mark.parametrize("shape", [(1, 3, 5, 7), (4, 32, 16, 16)])
def test_a_projection_by_its_inputs_covariance(device, dtype, shape):
    check(cases.projection(shape, 12), device, dtype)


@everywhere
@examples
@given(activations, st.sampled_from([1, 2]), st.sampled_from([1, 2]), st.sampled_from([6, 32]))
def test_any_epilogue(device, dtype, activation, step, parts, channels):
    check(cases.conv_epilogue((3, channels, 4, 6), activation, step, parts), device, dtype)


@everywhere
@pytest.mark.parametrize("shape", [(1, 4), (700, 10), (17_000, 8)])
def test_column_sums(device, dtype, shape):
    matrix = torch.randn(shape).to(device, dtype)
    assert error(column_sums(matrix), matrix.double().sum(0)) < 1e-5
    assert error(column_sums(matrix, dtype), matrix.double().sum(0)) < 1e-2


@pytest.mark.parametrize("device", DEVICES)
def test_a_large_mean_costs_the_variance_no_precision(device):
    x, norm = torch.randn(2, 16, 40, 40) + 10_000, nn.BatchNorm2d(16, momentum=1).to(device)
    ops.batch_norm(x.to(device), norm)
    assert error(norm.running_var, x.double().var((0, 2, 3))) < 1e-5


def test_a_subclass_keeps_its_own_forward():
    class WithRelu(nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x).relu()

    assert ops.batch_norm(torch.randn(2, 8, 3, 3), WithRelu(8)).min() == 0
