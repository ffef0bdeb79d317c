import pytest
import torch
from torch.nn import functional as F

from mcg.ops.cases import Case
from mcg.ops.concat import concat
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


def test_concat_equals_cat_and_hands_back_dense_gradients():
    def maps(channels):
        return torch.randn(2, channels, 4, 5).contiguous(memory_format=torch.channels_last)

    parts, grad = [maps(3).requires_grad_(), maps(6).requires_grad_()], maps(9)
    assert torch.equal(concat(parts), torch.cat(parts, 1))
    ours, theirs = (
        torch.autograd.grad(y, parts, grad) for y in (concat(parts), torch.cat(parts, 1))
    )
    torch.testing.assert_close(ours, theirs)
    assert all(one.is_contiguous(memory_format=torch.channels_last) for one in ours)
