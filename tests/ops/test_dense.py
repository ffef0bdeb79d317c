import pytest
import torch
from torch.nn import functional as F

from mcg.ops.case import Case
from mcg.ops.dense import attention, linear
from tests.ops.harness import assert_agree, strided


@pytest.mark.parametrize("rows", [(0,), (3,), (2, 40), (3, 100)], ids=str)
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("lay_out", [torch.clone, strided])
def test_linear(rows, biased, lay_out):
    inputs = {"rows": torch.randn(*rows, 512), "weight": torch.randn(256, 512)}
    inputs |= {"bias": torch.randn(256)} if biased else {}
    case = Case(linear, {name: lay_out(tensor) for name, tensor in inputs.items()})
    actual = case.results(lay_out)
    assert actual["output"].is_contiguous()
    peer = Case(lambda rows, weight, bias=None: F.linear(rows, weight, bias), inputs)
    assert_agree(actual, peer.expected(), torch.float32)


@pytest.mark.parametrize("masked", [False, True])
def test_attention_in_bfloat16(masked):
    inputs = torch.randn(3, 2, 4, 30, 8).bfloat16().requires_grad_()
    visible = (torch.rand(2, 1, 30, 30) < 0.5) | torch.eye(30).bool() if masked else None
    results = []
    for output in (
        attention(*inputs, visible),
        torch.nn.functional.scaled_dot_product_attention(*inputs.double(), visible).bfloat16(),
    ):
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    torch.testing.assert_close(*results, atol=0.08, rtol=0.03)
