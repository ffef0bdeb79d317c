"""Each fused op against the best setting of its peer."""

from contextlib import nullcontext
from functools import partial
from itertools import product

import pytest
import torch
import torchvision
from torch import nn

from mcg import ops
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.folding.convolutions import FoldedContext
from mcg.ops import cases
from mcg.ops.case import Case
from mcg.runtime.device import has_fast_bfloat16
from tests.benchmarks.settings import LAYOUTS, gpu, graphed

FORWARD, BOTH = "forward", "with backward"
DTYPES = {"cpu": torch.float32, "cpu-bfloat16": torch.bfloat16, "cuda": torch.float16}
LEVELS = (160, 160), (80, 80), (40, 40)


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)


def step(case, device, work, layout="channels-last", compiled=False, graph=False, plain=False):
    """One setting of a case, as a call. A GPU works in half precision, as may "cpu-bfloat16"."""
    device, dtype = device.removesuffix("-bfloat16"), DTYPES[device]
    case, half = case.to(device, dtype), dtype != torch.float32
    for name in case.inputs.keys() & {"x", "input", "offset", "mask", "weight"}:
        case.inputs[name] = case.inputs[name].contiguous(memory_format=LAYOUTS[layout])
    if module := isinstance(case.op, nn.Module):
        case.op.to(memory_format=LAYOUTS[layout]).train(work == BOTH)
    leaves, seed = list(case.leaves().values()), []
    op = torch.compile(case.op, dynamic=False) if compiled else case.op

    def call():
        with (
            ops.reference_ops() if plain else nullcontext(),
            torch.set_grad_enabled(work == BOTH),
            torch.autocast(device, enabled=half and module, cache_enabled=False),
        ):
            output = op(**case.inputs)
        if work == FORWARD:
            return output
        seed[:] = seed or [torch.randn_like(output)]
        return torch.autograd.grad(output, leaves, seed)

    return graphed(call, case.inputs.values()) if graph else call


def ours(case, device, work, layout="channels-last"):
    """As the model runs it: never compiled, and on a GPU from a graph."""
    return step(case, device, work, layout, graph=device == "cuda")


def plain_settings(case, device, work, layouts=LAYOUTS):
    graphs = [False, True] if device == "cuda" else [False]
    return {
        f"{'compiled' if compiled else 'eager'} {layout}{' in a graph' * graph}": step(
            case, device, work, layout, compiled, graph, plain=True
        )
        for layout, compiled, graph in product(layouts, [False, True], graphs)
    }


def torchvision_case(case):
    """It needs all its tensors in one type, so the two that a Case keeps in float32 are renamed."""

    def op(input, shift, weight, bias, scale):
        return torchvision.ops.deform_conv2d(input, shift, weight, bias, padding=1, mask=scale)

    renamed = {"offset": "shift", "mask": "scale"}
    return Case(op, {renamed.get(name, name): t for name, t in case.inputs.items()})


@pytest.mark.parametrize(
    ("device", "batch", "channels", "side", "layout", "work", "floor"),
    [
        ("cpu", 4, 512, 20, "channels-last", FORWARD, 3),
        ("cpu", 4, 512, 20, "channels-last", BOTH, 5),
        ("cpu", 4, 512, 20, "NCHW", FORWARD, 3),
        ("cpu", 4, 512, 20, "NCHW", BOTH, 5),
        ("cpu", 1, 512, 20, "channels-last", FORWARD, 2.5),
        ("cpu", 1, 64, 160, "channels-last", FORWARD, 3),
        ("cpu", 1, 64, 80, "channels-last", BOTH, 5),
        ("cpu", 2, 1024, 10, "channels-last", BOTH, 2),
        gpu(16, 512, 20, "channels-last", FORWARD, 2.5),
        gpu(16, 512, 20, "channels-last", BOTH, 5),
        gpu(1, 512, 20, "channels-last", FORWARD, 2),
        gpu(16, 512, 40, "channels-last", FORWARD, 2.5),
        gpu(16, 512, 40, "channels-last", BOTH, 5),
    ],
)
def test_deform_conv(race, device, batch, channels, side, layout, work, floor):
    case = cases.deform_conv(batch, channels, side, channels)
    # torchvision's op copies anything else to NCHW, is opaque to the compiler, and replays wrongly
    # from a CUDA graph. That leaves one setting.
    peer = step(torchvision_case(case), device, work, "NCHW")
    race(ours(case, device, work, layout), {"torchvision": peer}, floor)


@pytest.mark.parametrize(
    ("device", "batch", "work", "floor"),
    [
        ("cpu", 4, FORWARD, 1),
        ("cpu", 4, BOTH, 1),
        ("cpu-bfloat16", 4, FORWARD, 1.25),
        ("cpu-bfloat16", 4, BOTH, 1.25),
        gpu(16, FORWARD, 1.6),
        gpu(16, BOTH, 1.5),
    ],
)
def test_context_guided(race, device, batch, work, floor):
    """For inference, ours is folded as it is in the model. A GPU's peer is best channels-last."""
    if device == "cpu-bfloat16" and not has_fast_bfloat16(torch.device("cpu")):
        pytest.skip("this CPU has no bfloat16")
    case = Case(ContextGuidedDown(128), {"x": torch.randn(batch, 128, 160, 160)})
    peers = plain_settings(case, device, work, ["channels-last"] if device == "cuda" else LAYOUTS)
    if work == FORWARD:
        with torch.no_grad():
            folded = FoldedContext(case.op.to(device.partition("-")[0]).eval(), DTYPES[device])
        case = Case(folded.forward, case.inputs)
    race(ours(case, device, work), peers, floor)


@pytest.mark.parametrize(
    ("device", "batch", "work", "floor"),
    [("cpu", 2, FORWARD, 3), ("cpu", 2, BOTH, 3), gpu(16, BOTH, 3)],
)
def test_deformable_attention(race, device, batch, work, floor):
    case = cases.attention(batch, 500, 8, 32, LEVELS, 4)
    race(ours(case, device, work), plain_settings(case, device, work, ["NCHW"]), floor)


def test_assign_on_cpu(race):
    inputs = {"cost": torch.rand(64, 128, 300), "count": torch.randint(129, (64,))}
    timed = partial(step, Case(ops.assign, inputs), "cpu", FORWARD)
    race(timed(), {"SciPy": timed(plain=True)}, 1)
