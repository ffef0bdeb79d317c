import pytest
import torch
from torch.nn import functional as F

from mcg.ops.case import Case
from mcg.ops.dense import linear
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
