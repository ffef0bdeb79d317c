"""Random inputs for each op. `mcg doctor`, the tests and the benchmarks all start from these."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from mcg import ops
from mcg.ops import native
from mcg.ops.case import Case
from mcg.ops.deform_attention import Shapes
from mcg.ops.deform_conv import Pair, pair
from mcg.ops.dense import conv_pair, linear
from mcg.ops.folded_conv import epilogue
from mcg.ops.maps import add_upsampled, to_images
from mcg.ops.norm import split_norm
from mcg.ops.norm.passes import Activation, affine_table
from mcg.ops.norm.projection import batch_affine
from mcg.ops.norm.statistics import fusable
from mcg.ops.queries import refine, score_tokens
from mcg.ops.sample_levels import Levels, Slice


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
        self.squeeze = nn.Linear(channels, 8) if gated else None
        self.excite = nn.Linear(8, channels) if gated else None

    def forward(self, x: Tensor) -> Tensor:
        gate = (self.squeeze, self.excite) if self.squeeze and self.excite else None
        return ops.norm_silu(x, self.norm, gate)


class JointContext(nn.Module):
    def __init__(self, channels: int, dilation: int, first: bool) -> None:
        super().__init__()
        self.first = _random_norm(channels) if first else None
        self.local = nn.Conv2d(channels, channels, 3, 1, 1, 1, channels)
        self.surround = nn.Conv2d(channels, channels, 3, 1, dilation, dilation, channels)
        self.norm = _random_norm(2 * channels)

    def forward(self, x: Tensor) -> Tensor:
        return ops.joint_context(x, self.local, self.surround, self.norm, self.first)


def norm_silu(
    shape: tuple[int, ...] = (2, 32, 9, 11), gated: bool = True, training: bool = True
) -> Case:
    return Case(NormSilu(shape[1], gated).train(training), {"x": 2 * torch.randn(shape) + 1})


def joint_context(
    shape: tuple[int, ...] = (2, 32, 9, 11),
    dilation: int = 2,
    training: bool = True,
    first: bool = True,
) -> Case:
    return Case(JointContext(shape[1], dilation, first).train(training), {"x": torch.randn(shape)})


def assignment(objects: int = 45, queries: int = 37) -> Case:
    count = torch.tensor([0, objects // 2, objects])
    return Case(ops.assign, {"cost": torch.randn(3, objects, queries), "count": count})


class WithModules(nn.Module):
    """A function of modules, whose parameters and buffers are checked too, and of the inputs."""

    def __init__(self, function: Callable[..., Tensor], *modules: nn.Module) -> None:
        super().__init__()
        self.function, self.given = function, nn.ModuleList(modules)

    def forward(self, **inputs: Tensor) -> Tensor:
        return self.function(*self.given, **inputs)


def batch_norm(
    shape: tuple[int, ...] = (2, 32, 9, 11),
    activation: Activation = "silu",
    plus: str | None = "normed",
    later: bool = True,
    training: bool = True,
) -> Case:
    """`plus` is "normed", "residual" or None."""

    def op(norm: nn.Module, second: nn.Module | None = None, **maps: Tensor) -> Tensor:
        return ops.batch_norm(maps.pop("x"), norm, activation, plus_norm=second, **maps)

    norms = [_random_norm(shape[1]) for _ in range(2 if plus == "normed" else 1)]
    names = ["x", *["plus"] * bool(plus), *["later"] * later]
    return Case(
        WithModules(op, *norms).train(training),
        {name: 2 * torch.randn(shape) + 1 for name in names},
    )


def halves(shape: tuple[int, ...] = (2, 32, 6, 10), training: bool = True) -> Case:
    def op(first: nn.Module, second: nn.Module, x: Tensor, coarse: Tensor) -> Tensor:
        total = add_upsampled(x, coarse, affine_table(x.new_zeros(x.shape[1])))
        return torch.cat(split_norm(total, first, second, "silu")[::-1], 1)

    inputs = {"x": torch.randn(shape), "coarse": torch.randn(shape)[..., ::2, ::2]}
    return Case(
        WithModules(op, *(_random_norm(shape[1] // 2) for _ in range(2))).train(training), inputs
    )


def projection(shape: tuple[int, ...] = (2, 16, 9, 11), outputs: int = 24) -> Case:
    def op(conv: nn.Conv2d, norm: nn.Module, x: Tensor) -> Tensor:
        if not (norms := fusable(x, norm)):
            return norm(conv(x))
        weight, bias = batch_affine(x, conv.weight.flatten(1), *norms)
        return nn.functional.conv2d(x, weight[..., None, None].to(x.dtype), bias.to(x.dtype))

    modules = nn.Conv2d(shape[1], outputs, 1, bias=False), _random_norm(outputs)
    return Case(WithModules(op, *modules), {"x": torch.randn(shape) + 0.5})


def max_pool(shape: tuple[int, ...] = (2, 16, 8, 6)) -> Case:
    return Case(ops.max_pool, {"x": torch.randint(-3, 4, shape) / 2})  # with many ties


def layer_norm(rows: int = 13, channels: int = 64) -> Case:
    norm = nn.LayerNorm(channels)
    for parameter in norm.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    inputs = {name: torch.randn(2, rows, channels) + 1 for name in "xy"}
    return Case(WithModules(lambda norm, x, y: ops.add_layer_norm(x, y, norm), norm), inputs)


def windows(count: int = 2, key: int = 16, value: int = 32) -> Case:
    inputs = {
        "projected": torch.randn(count, 2 * key + value, 7, 7),
        "query": torch.randn(count, key, 7, 7),
        "real_bias": torch.randn(49),
    }
    return Case(
        lambda projected, query, real_bias: ops.window_attention(projected, query, real_bias),
        inputs,
    )


def levels(
    batch: int = 2, queries: int = 5, heads: int = 2, channels: int = 16, points: int = 4
) -> Case:
    """Two calls share two maps: one that all heads read, and one with channels for each."""

    def op(shared: Tensor, own: Tensor, raw: Tensor, boxes: Tensor) -> Tensor:
        maps = Levels([shared, own])
        slices = [
            [Slice(0, 2 * channels, 0), Slice(call * heads * channels, channels, channels)]
            for call in range(2)
        ]
        found = [maps.sample(slices[call], raw[call], boxes, heads, points) for call in range(2)]
        return torch.cat(found) + (0 * boxes.sum()).to(raw.dtype)  # the boxes take no gradient

    inputs = {
        "shared": torch.randn(batch, 6, 5, 2 * channels),
        "own": torch.randn(batch, 3, 2, 2 * heads * channels),
        "raw": 2 * torch.randn(2, batch, queries, heads * 2 * points * 3),
        "boxes": torch.rand(batch, queries, 4),
    }
    return Case(op, inputs)


def dense(shape: tuple[int, ...] = (2, 16, 5, 6)) -> Case:
    def op(x: Tensor, wide: Tensor, narrow: Tensor, bias: Tensor) -> Tensor:
        first, second = conv_pair(x, wide, narrow)
        return linear(native.to_nhwc(first - 2 * second), narrow.flatten(1), bias)

    width = shape[1]
    inputs = {
        "x": torch.randn(shape),
        "wide": torch.randn(width, width, 3, 3) / 12,
        "narrow": torch.randn(width, width, 1, 1) / 4,
        "bias": torch.randn(width),
    }
    return Case(op, inputs)


def _without_gradient(op: Callable[..., Tensor], **inputs: Tensor) -> Case:
    return Case(lambda **given: op(*(tensor.detach() for tensor in given.values())), inputs)


def images(channels: int = 8) -> Case:
    def op(like: Tensor, pixels: Tensor, colour: Tensor) -> Tensor:
        return to_images(pixels, like.dtype, colour, channels)

    pixels = torch.randint(256, (2, 5, 7, 3), dtype=torch.uint8)
    return _without_gradient(
        op, like=torch.zeros(1), pixels=pixels, real_colour=torch.randn(2, 3, 3)
    )


def conv_epilogue(
    shape: tuple[int, ...] = (2, 32, 6, 10),
    activation: Activation = "silu",
    step: int = 2,
    parts: int = 1,
) -> Case:
    def op(y: Tensor, bias: Tensor, residual: Tensor, later: Tensor) -> Tensor:
        return torch.cat(
            epilogue(y.clone(), affine_table(bias), activation, residual, later, parts), 1
        )

    y, residual, later = torch.randn(3, *shape)
    return _without_gradient(
        op, y=y, bias=torch.randn(shape[1]), residual=residual[..., ::step, ::step], later=later
    )


def scores(classes: int = 10) -> Case:
    def op(fine: Tensor, coarse: Tensor, bias: Tensor) -> Tensor:
        return score_tokens([fine, coarse], [16, 80], bias, 1e-5).to(fine.dtype)

    fine, coarse = (
        torch.randn(2, count, spread + -(-classes // 16) * 16)
        for count, spread in ((21, 16), (5, 80))
    )
    return _without_gradient(op, fine=fine, coarse=coarse, real_bias=torch.randn(classes))


def boxes(as_logits: bool = False) -> Case:
    def op(change: Tensor, boxes: Tensor, layer: Tensor) -> Tensor:
        refined, hidden = refine(change, boxes, as_logits, layer)
        return torch.cat([refined.to(hidden.dtype), hidden], 1)

    return _without_gradient(
        op, change=torch.randn(9, 8), boxes=torch.rand(9, 4), real_layer=torch.randn(5, 32)
    )


WITH_GRADIENT: dict[str, Callable[[], Case]] = {
    "deform_conv2d": deform_conv,
    "batch_norm": batch_norm,
    "split_norm": halves,
    "batch_affine": projection,
    "norm_silu": norm_silu,
    "joint_context": joint_context,
    "max_pool": max_pool,
    "add_layer_norm": layer_norm,
    "window_attention": windows,
    "deformable_attention": attention,
    "sample_levels": levels,
}
EVERY_OP: dict[str, Callable[[], Case]] = {
    **WITH_GRADIENT,
    "assign": assignment,
    "to_images": images,
    "epilogue": conv_epilogue,
    "score_tokens": scores,
    "refine": boxes,
}
