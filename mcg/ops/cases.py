"""Random inputs for each op, and how far its results lie from the reference's.

`mcg doctor`, the tests and the benchmarks all start from these.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from mcg import ops
from mcg.ops.deform_attention import Shapes
from mcg.ops.deform_conv import Pair, pair

# The largest `error` that rounding explains.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 3e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
CPU_DTYPES = torch.float32, torch.float64
GPU_DTYPES = torch.float32, torch.float16, torch.bfloat16
# Like parameters, these inputs stay float32 under mixed precision.
_REAL = "offset", "mask", "xy", "weights", "cost"


@dataclass
class Case:
    op: Callable[..., Tensor]
    inputs: dict[str, Tensor]

    def __call__(self) -> Tensor:
        return self.op(**self.inputs)

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Case":
        """A copy that shares nothing with this one."""
        real = torch.promote_types(dtype, torch.float32)

        def moved(name: str, tensor: Tensor) -> Tensor:
            wanted = real if name in _REAL else dtype
            wanted = wanted if tensor.is_floating_point() else tensor.dtype
            return tensor.detach().to(device, wanted, copy=True)

        op = deepcopy(self.op).to(device, real) if isinstance(self.op, nn.Module) else self.op
        return Case(op, {name: moved(name, tensor) for name, tensor in self.inputs.items()})

    def leaves(self) -> dict[str, Tensor]:
        """Everything that takes a gradient, now marked as needing one."""
        named = self.inputs | dict(self._module().named_parameters())
        return {name: t.requires_grad_() for name, t in named.items() if t.is_floating_point()}

    def results(self, lay_out: Callable[[Tensor], Tensor] = torch.clone) -> dict[str, Tensor]:
        """The output, every gradient and every buffer. `lay_out` gets the output's gradient."""
        leaves = self.leaves()
        output = self()
        found = {"output": output.detach(), **dict(self._module().named_buffers())}
        if output.requires_grad:
            steps = torch.arange(output.numel(), device=output.device).view(output.shape)
            seed = (steps * steps % 251 - 125) / 64  # irregular, and exact in every type
            seed = lay_out(seed.to(output.dtype))
            gradients = torch.autograd.grad(output, list(leaves.values()), seed)
            grads = dict(zip(leaves, gradients, strict=True))
            found |= {f"gradient of {name}": grads.pop(name) for name in self.inputs}
            if grads:
                # As one vector, since a bias before batch norm has only rounding for a gradient.
                found["gradient of parameters"] = torch.cat([g.flatten() for g in grads.values()])
        return found

    def expected(self) -> dict[str, Tensor]:
        """The reference's results, in float64 on the CPU."""
        with ops.reference_ops():
            return self.to("cpu", torch.float64).results()

    def _module(self) -> nn.Module:
        return self.op if isinstance(self.op, nn.Module) else nn.Identity()


def error(actual: Tensor, expected: Tensor) -> float:
    """The largest difference, relative to the largest value or to 1. NaN must meet NaN."""
    actual, expected = actual.cpu(), expected.cpu()
    if actual.shape != expected.shape or not torch.equal(actual.isnan(), expected.isnan()):
        return math.inf
    if expected.numel() == 0 or not expected.is_floating_point():
        return 0 if torch.equal(actual, expected) else math.inf
    actual, expected = actual.double().nan_to_num(), expected.double().nan_to_num()
    return float((actual - expected).abs().max() / expected.abs().max().clamp(min=1))


def deform_conv(
    batch: int = 2,
    channels: int = 32,
    size: Pair = (5, 7),
    outputs: int = 6,
    kernel: Pair = 3,
    stride: Pair = 1,
    padding: Pair = 1,
    dilation: Pair = 1,
    groups: int = 1,
    offset_groups: int = 1,
) -> Case:
    axes = zip(*map(pair, (size, kernel, stride, padding, dilation)), strict=True)
    grid = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    points = offset_groups * math.prod(pair(kernel))
    weight = torch.randn(outputs, channels // groups, *pair(kernel))
    inputs = {
        "input": torch.randn(batch, channels, *pair(size)),
        "offset": _off_grid(1.5 * torch.randn(batch, 2 * points, *grid)),
        "weight": weight / math.sqrt(weight[0].numel()),
        "bias": torch.randn(outputs),
        "mask": torch.rand(batch, points, *grid),
    }
    op = partial(ops.deform_conv2d, stride=stride, padding=padding, dilation=dilation)
    return Case(op, inputs)


def attention(
    batch: int = 2,
    queries: int = 5,
    heads: int = 2,
    channels: int = 32,
    shapes: Shapes = ((6, 5), (3, 2)),
    points: int = 3,
    shared: bool = False,
) -> Case:
    tokens = sum(height * width for height, width in shapes)
    samples = batch, queries, heads, len(shapes), points
    inputs = {
        "value": torch.randn(batch, tokens, 1 if shared else heads, channels),
        "xy": _off_grid(1.2 * torch.rand(*samples, 2) - 0.1),
        "weights": torch.rand(samples),
    }
    return Case(partial(ops.deformable_attention, shapes=shapes), inputs)


def _off_grid(positions: Tensor) -> Tensor:
    """The gradient jumps at a pixel's centre, so no rounding may carry a point across one."""
    return ((positions * 4096).floor() + 0.5) / 4096


def _random_norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels, eps=1e-3, momentum=0.3)
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return norm


class NormSilu(nn.Module):
    def __init__(self, channels: int, gated: bool) -> None:
        super().__init__()
        self.norm = _random_norm(channels)
        self.gate = nn.ModuleList([nn.Linear(channels, 8), nn.Linear(8, channels)] if gated else [])

    def forward(self, x: Tensor) -> Tensor:
        gate = tuple(self.gate) or None
        return ops.norm_silu(x, self.norm, gate)  # type: ignore[arg-type]


class JointContext(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(channels, channels, 3, 1, 1, 1, channels)
        self.surround = nn.Conv2d(channels, channels, 3, 1, dilation, dilation, channels)
        self.norm = _random_norm(2 * channels)

    def forward(self, x: Tensor) -> Tensor:
        return ops.joint_context(x, self.local, self.surround, self.norm)


def norm_silu(
    shape: tuple[int, ...] = (2, 32, 9, 11), gated: bool = True, training: bool = True
) -> Case:
    return Case(NormSilu(shape[1], gated).train(training), {"x": 2 * torch.randn(shape) + 1})


def joint_context(
    shape: tuple[int, ...] = (2, 32, 9, 11), dilation: int = 2, training: bool = True
) -> Case:
    return Case(JointContext(shape[1], dilation).train(training), {"x": torch.randn(shape)})


def assignment(objects: int = 45, queries: int = 37) -> Case:
    count = torch.tensor([0, objects // 2, objects])
    return Case(ops.assign, {"cost": torch.randn(3, objects, queries), "count": count})


EVERY_OP: dict[str, Callable[[], Case]] = {
    "deform_conv2d": deform_conv,
    "norm_silu": norm_silu,
    "joint_context": joint_context,
    "deformable_attention": attention,
    "assign": assignment,
}
