import math
from copy import deepcopy

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mcg.model.context_guided import ContextGuidedDown
from mcg.ops import cases, native
from mcg.ops.case import TOLERANCE, Case, error
from tests.ops.harness import DEVICES, assert_agree, check, everywhere, examples

STAGES = {
    "norm": lambda shape, training: cases.norm_silu(shape, False, training),
    "gated": lambda shape, training: cases.norm_silu(shape, True, training),
    "joint": lambda shape, training: cases.joint_context(shape, 2, training),
}
SHAPES = {
    "batch 1": (1, 32, 9, 7),
    "batch 33": (33, 8, 2, 3),
    "batch 65": (65, 12, 1, 1),
    "odd channels": (2, 7, 5, 4),
    "one row": (2, 16, 1, 70),
    "one column": (2, 16, 70, 1),
    "many spans": (2, 48, 19, 23),
}
stages = pytest.mark.parametrize("stage", STAGES)
modes = pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])


@everywhere
@stages
@modes
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(device, dtype, stage, training, shape):
    check(STAGES[stage](SHAPES[shape], training), device, dtype)


@stages
@modes
def test_an_empty_batch(stage, training):
    check(STAGES[stage]((0, 8, 3, 3), training), "cpu", torch.float32)


@everywhere
@stages
def test_inference(device, dtype, stage):
    case = STAGES[stage]((2, 32, 9, 11), False).to(device, dtype)
    expected = case.expected()["output"]
    with torch.inference_mode():
        assert error(case(), expected) < TOLERANCE[dtype]


@everywhere
@examples
@given(
    channels=st.sampled_from([1, 3, 4, 8, 20, 32, 72]),
    size=st.tuples(st.integers(3, 35), st.integers(3, 35)),
    first=st.booleans(),
    training=st.booleans(),
)
def test_any_geometry(device, dtype, channels, size, first, training):
    check(cases.joint_context((2, channels, *size), 2, training, first), device, dtype)


@everywhere
def test_saturated_activations(device, dtype):
    case = cases.norm_silu(gated=False, training=False)
    case.inputs["x"] *= 100
    check(case, device, dtype)


@everywhere
@modes
def test_nan_reaches_what_it_does_in_plain_pytorch(device, dtype, training):
    case = cases.joint_context(training=training, first=False).to(device, dtype)
    case.inputs["x"][1, 3, 4, 5] = math.nan
    expected = case.expected()["output"]
    assert 0 < expected.isnan().sum() < expected.numel() / 8
    assert error(case().detach(), expected) < TOLERANCE[dtype]


@modes
@pytest.mark.parametrize("device", DEVICES)
def test_the_whole_block(device, training):
    block = ContextGuidedDown(16).train(training)
    check(Case(block, {"x": torch.randn(3, 16, 13, 18)}), device, torch.float32)


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("norm", nn.BatchNorm2d(16, momentum=None)),
        ("norm", nn.BatchNorm2d(16, affine=False)),
        ("norm", nn.BatchNorm2d(16, track_running_stats=False)),
        ("norm", nn.GroupNorm(2, 16)),
        ("local", nn.Conv2d(8, 8, 3, padding=1)),
        ("local", nn.Conv2d(8, 8, 5, padding=2, groups=8)),
        ("local", nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)),
        ("local", nn.Conv2d(8, 8, 3, padding=1, groups=8, padding_mode="reflect")),
        ("surround", nn.Conv2d(8, 8, 3, padding=3, dilation=3, groups=8)),
        ("surround", nn.Conv2d(8, 8, 3, padding=(2, 3), dilation=(2, 3), groups=8)),
    ],
)
def test_modules_that_the_kernels_lack_still_work(name, module):
    case = cases.joint_context((2, 8, 6, 7))
    setattr(case.op, name, module)
    check(case, "cpu", torch.float32)


def test_one_value_per_channel_cannot_train():
    with pytest.raises(ValueError, match="more than one value"):
        cases.norm_silu((1, 8, 1, 1))()


@stages
def test_the_wrong_channel_count(stage):
    with pytest.raises(RuntimeError, match=r"shape|size"):
        STAGES[stage]((2, 8, 3, 3), False).op(torch.zeros(2, 16, 3, 3))


def synced_rank(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    module, x, seed = cases.NormSilu(8, True), torch.randn(4, 8, 5, 6), torch.randn(4, 8, 5, 6)
    x[2:] += 3

    def results(module, part):
        leaf = x[part].clone().requires_grad_()
        output = module(leaf)
        output.backward(seed[part])
        grads = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
        return output.detach(), leaf.grad, grads, dict(module.named_buffers())

    half = slice(2 * rank, 2 * rank + 2)
    output, grad, grads, buffers = results(
        nn.SyncBatchNorm.convert_sync_batchnorm(deepcopy(module)), half
    )
    dist.all_reduce(grads)
    dist.destroy_process_group()
    with native.reference_ops():
        whole = results(module, slice(None))
    assert_agree(
        {"output": output, "x": grad, "parameters": grads, **buffers},
        {"output": whole[0][half], "x": whole[1][half], "parameters": whole[2], **whole[3]},
        torch.float32,
    )


def test_two_synced_ranks_act_as_one_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(synced_rank, (tmp_path / "store",), nprocs=2)
