"""What holds for all ops: layouts, autograd, autocast, the compiler, streams and graphs."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from mcg import ops
from mcg.ops import cases, deform_conv, native
from mcg.ops.case import TOLERANCE, error
from mcg.ops.cases import EVERY_OP, WITH_GRADIENT
from mcg.ops.norm import passes
from tests.ops import harness
from tests.ops.harness import DEVICES, assert_agree, check, everywhere, on_gpu

SMALL = {
    "deform_conv2d": partial(cases.deform_conv, 2, 4, (2, 3), 2, groups=2, offset_groups=2),
    "norm_silu": partial(cases.norm_silu, (2, 4, 3, 2)),
    "norm_silu, frozen": partial(cases.norm_silu, (2, 4, 3, 2), False, False),
    "joint_context": partial(cases.joint_context, (2, 2, 3, 4)),
    "batch_norm": partial(cases.batch_norm, (2, 2, 3, 2)),
    "batch_norm, residual": partial(cases.batch_norm, (2, 2, 3, 2), "relu", "residual", False),
    "split_norm": partial(cases.halves, (2, 4, 2, 2)),
    "batch_affine": partial(cases.projection, (2, 3, 2, 2), 2),
    "add_layer_norm": partial(cases.layer_norm, 2, 5),
    "deformable_attention": partial(cases.attention, 1, 2, 2, 3, [(2, 3), (1, 2)], 2),
    "deformable_attention, shared": partial(cases.attention, 1, 2, 2, 3, [(2, 3)], 2, True),
}
ATOMIC = "deform_conv2d", "deformable_attention", "sample_levels"
MAY_GET_FLOAT32 = "deform_conv2d", "deformable_attention", "joint_context", "add_layer_norm"
every_op = pytest.mark.parametrize("op", EVERY_OP)
every_device = pytest.mark.parametrize("device", DEVICES)


class Calls(TorchDispatchMode):
    """Records each registered op that runs, forward or backward, with a copy of its arguments."""

    def __init__(self):
        super().__init__()
        self.made = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "mcg":
            self.made[op] = tree_map_only(torch.Tensor, lambda t: t.detach().clone(), args)
        return op(*args, **kwargs or {})


def calls(case):
    with Calls() as recorded:
        case.results()
    return recorded.made


@every_op
@every_device
def test_kernels_run_unless_the_reference_is_asked_for(op, device):
    case = EVERY_OP[op]().to(device, torch.float32)
    with ops.reference_ops():
        assert not calls(case)
    assert calls(case)


@everywhere
@every_op
@pytest.mark.parametrize(
    "layout", ["channels_last", "strided", "misaligned", "misaligned_channels_last"]
)
def test_layouts_of_inputs_and_gradient(device, dtype, op, layout):
    check(EVERY_OP[op](), device, dtype, getattr(harness, layout))


@pytest.mark.parametrize("op", SMALL)
def test_gradcheck(op):
    case = SMALL[op]().to("cpu", torch.float64)
    # gradcheck nudges the leaves in place, which the case sees.
    assert torch.autograd.gradcheck(lambda *_: case(), tuple(case.leaves().values()))


@pytest.mark.parametrize("op", SMALL)
def test_a_second_derivative_is_refused(op):
    case = SMALL[op]().to("cpu", torch.float64)
    leaves = list(case.leaves().values())
    first = torch.autograd.grad(case().square().sum(), leaves, create_graph=True)
    with pytest.raises(RuntimeError, match="has no gradient"):
        sum(gradient.sum() for gradient in first).backward()


@every_op
@every_device
def test_opcheck(op, device):
    for registered, args in calls(EVERY_OP[op]().to(device, torch.float32)).items():
        torch.library.opcheck(registered, args, test_utils=("test_schema", "test_faketensor"))


@every_device
def test_opcheck_in_place(device):
    x, table = torch.randn(2, 3, 4, 8, device=device), torch.randn(5, 8, device=device)
    torch.library.opcheck(passes.epilogue_, (x, None, None, table, 2))


@every_op
def test_a_registered_op_copes_with_or_refuses_a_strided_argument(op):
    for registered, args in calls(EVERY_OP[op]()).items():
        if registered.name() in ("mcg::stand_in", "mcg::sample_levels"):  # stand-ins hold no values
            continue
        for i in (i for i, arg in enumerate(args) if torch.is_tensor(arg)):
            try:
                fresh = deepcopy(args)  # some ops write to theirs
                actual = registered(*fresh[:i], harness.strided(fresh[i]), *fresh[i + 1 :])
            except RuntimeError as refusal:
                assert "expected a contiguous tensor" in str(refusal) or "view" in str(refusal)
            else:
                torch.testing.assert_close(actual, registered(*deepcopy(args)), check_stride=True)


@pytest.mark.parametrize("op", WITH_GRADIENT)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@every_device
def test_autocast(op, dtype, device):
    # As in the model, batch norm gets a convolution's output, and the others may get float32.
    case = EVERY_OP[op]().to(device, torch.float32 if op in MAY_GET_FLOAT32 else dtype)
    expected = case.expected()
    if isinstance(case.op, torch.nn.Module):
        case.op.forward = torch.autocast(device, dtype)(case.op.forward)
    else:
        case.op = torch.autocast(device, dtype)(case.op)
    actual = case.results()
    assert actual["output"].dtype == dtype
    assert_agree(actual, expected, dtype)


@every_device
def test_autocast_keeps_positions_in_float32(device):
    value = torch.zeros(1, 1920, 1, 8, device=device)
    value[0, 1501] = 1
    xy = torch.tensor([1501.5 / 1920, 0.5], device=device).view(1, 1, 1, 1, 1, 2)
    with torch.autocast(device, torch.bfloat16):
        output = ops.deformable_attention(value, [(1, 1920)], xy, torch.ones_like(xy[..., 0]))
    assert output.min() > 0.99


@every_op
@every_device
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_as_one_graph(op, device, dynamic):
    torch.compiler.reset()
    case = EVERY_OP[op]().to(device, torch.float32)
    expected = case.expected()
    if isinstance(case.op, torch.nn.Module):
        case.op.compile(fullgraph=True, backend="aot_eager", dynamic=dynamic)
    else:
        case.op = torch.compile(case.op, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    assert_agree(case.results(), expected, torch.float32)


@pytest.mark.parametrize("op", SMALL)
def test_a_device_without_kernels_gets_the_reference(op):
    case = SMALL[op]()
    assert case.to("meta", torch.float32)().shape == case().shape


@everywhere
@every_op
def test_deterministic_mode(device, dtype, op, deterministic, threads, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    threads(2)
    case = EVERY_OP[op]()
    if op in ATOMIC and native.on_gpu(torch.empty(0, device=device)):
        with pytest.raises(RuntimeError, match=f"{op} adds in no fixed order"):
            check(case, device, dtype)
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="adds in no fixed order"):
            check(case, device, dtype)
    else:
        first, second = check(case, device, dtype), check(case, device, dtype)
        assert all(torch.equal(first[name], second[name]) for name in first)


@on_gpu
@every_op
def test_a_side_stream(device, dtype, op):
    case = EVERY_OP[op]().to(device, dtype)
    expected, late = case.expected(), case.inputs
    case.inputs = {name: torch.zeros_like(tensor) for name, tensor in late.items()}
    case.to(device, dtype).results()  # a kernel's first launch may wait for the whole device
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would now read zeros
        for name, tensor in late.items():
            case.inputs[name].copy_(tensor)
        actual = case.results()
    torch.cuda.synchronize()
    assert_agree(actual, expected, dtype)


@on_gpu
@pytest.mark.parametrize("op", [*EVERY_OP, "deform_conv2d in parts"])
def test_a_graph_replays_on_fresh_input(device, dtype, op, monkeypatch):
    if op not in EVERY_OP:
        op = "deform_conv2d"
        monkeypatch.setattr(deform_conv, "MAX_COLUMN_ELEMENTS", 1)
    case, graph = EVERY_OP[op]().to(device, dtype), torch.cuda.CUDAGraph()
    case.to(device, dtype).results()
    with torch.cuda.graph(graph):
        actual = case.results()
    for _ in range(2):
        for name, tensor in EVERY_OP[op]().inputs.items():
            case.inputs[name].detach().copy_(tensor)
        expected = case.expected()
        graph.replay()
        assert_agree(actual, expected, dtype)


@pytest.mark.gpu(count=2)
@every_op
def test_a_gpu_that_is_not_the_current_one(op):
    check(EVERY_OP[op](), "cuda:1", torch.float32)
    assert torch.cuda.current_device() == 0


def test_error_notices_every_kind_of_difference():
    x = torch.tensor([4.0, torch.nan])
    assert error(x, x) == 0
    assert error(x + 1, x) == 0.25
    for other in (x.nan_to_num(), x[:1], torch.tensor([torch.inf, torch.nan])):
        assert error(other, x) > max(TOLERANCE.values())
    assert error(torch.tensor([1, 900]), torch.tensor([2, 900])) > max(TOLERANCE.values())
