"""Applies folding rules to a model, and keeps only those that give the plain block's outputs.

A rule knows a block as it was written. If someone has edited the block since, or a library gives
a wrong result on this device, the two disagree on a small input, and that block runs as it is.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mcg.model.backbone import Backbone
from mcg.model.decoder import Decoder
from mcg.model.heads import Predictions
from mcg.model.neck import Neck
from mcg.model.resizing import Resized
from mcg.model.rtdetr import RTDETR
from mcg.model.selection import QuerySelection
from mcg.ops import native
from mcg.runtime.console import notice

# These keep their own `forward`, so edits to them hold. Only their children are folded.
CONTAINERS = (RTDETR, Resized, Backbone, Neck, nn.Sequential, nn.ModuleList)
# What rounding explains, as a fraction of a block's output. A program may have allowed TF32.
TOLERANCE = {torch.float64: 1e-8, torch.float32: 5e-3, torch.float16: 2e-2, torch.bfloat16: 6e-2}
# How a rule fails on a block that it does not know.
FAILURES = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
PADDED_CHANNELS = 8  # a GPU's convolutions want whole 16-byte pixels

Rules = Mapping[type, Callable[[Any], nn.Module]]


def blocks(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Whatever the containers hold."""
    for name, child in module.named_children():
        if type(child) in CONTAINERS:
            yield from blocks(child, f"{prefix}{name}.")
        else:
            yield prefix + name, child


def probe(images: int, like: Tensor) -> Tensor:
    noise = torch.rand(images, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    return (0.25 + noise / 2).to(like).contiguous(memory_format=torch.channels_last)


@contextmanager
def every_token(model: nn.Module) -> Iterator[None]:
    """All tokens become queries, so that rounding cannot change which do."""
    before = {one: one.queries for one in model.modules() if isinstance(one, QuerySelection)}
    try:
        for selection in before:
            selection.queries = 2**30
        yield
    finally:
        for selection, queries in before.items():
            selection.queries = queries


@contextmanager
def _without_tf32() -> Iterator[None]:
    """It would round a plain block's convolutions, but not the products that replace them."""
    cudnn: Any = torch.backends.cudnn  # whose settings are not typed
    conv = cudnn.conv
    before, conv.fp32_precision = conv.fp32_precision, "ieee"
    try:
        yield
    finally:
        conv.fp32_precision = before


@torch.no_grad()
def agreeing(
    model: nn.Module, rules: Rules, images: Tensor, dtype: torch.dtype
) -> dict[str, nn.Module]:
    """By name, the folded form of each block whose rule holds. `model` is left as it is."""
    ruled = {name: block for name, block in blocks(model) if type(block) in rules}
    if native.simulating():  # there are no values to compare
        return {name: rules[type(block)](block) for name, block in ruled.items()}
    calls: dict[nn.Module, tuple[Any, Any]] = {}

    def record(block: nn.Module, inputs: Any, output: Any) -> None:
        calls[block] = _each(inputs, torch.clone), _each(output, torch.clone)

    folded, differing = {}, []
    with every_token(model), _without_tf32():
        with ExitStack() as hooks:
            for block in ruled.values():
                hooks.enter_context(block.register_forward_hook(record))
            model(images)
        for name, block in ruled.items():
            try:
                if block in calls and _agrees(
                    form := rules[type(block)](block), block, *calls[block], dtype
                ):
                    folded[name] = form
                    continue
            except torch.OutOfMemoryError:
                raise
            except FAILURES:
                pass
            differing += [name] if block in calls else []
    if differing:
        notice(
            f"The folded form of {', '.join(differing)} does not give the plain block's output, "
            "so that runs unfolded, more slowly. If you edited the block, update its rule in "
            "mcg/model/folding."
        )
    return folded


def _agrees(form: Any, plain: nn.Module, inputs: Any, expected: Any, dtype: torch.dtype) -> bool:
    lowered = _each(inputs, lambda x: x.to(dtype))
    pairs = [(form(*lowered), expected)]
    if isinstance(plain, Decoder):  # with every token a query, their scores have no effect
        memory = form.memory(lowered[0])
        scores = plain.selection.score(plain.memory(inputs[0]))
        pairs.append((memory.readers.scoring(memory.maps), scores))
    # NaN counts as agreement: the plain block would overflow too, and `Runner` deals with that.
    return not any(difference(*pair) > TOLERANCE[dtype] for pair in pairs)


def difference(actual: Any, expected: Any) -> float:
    """Relative to the expected values. Queries may come in any order."""
    if isinstance(expected, Predictions):
        pairs = zip(actual, expected, strict=True)
        return max(difference(a.sort(-2).values, b.sort(-2).values) for a, b in pairs)
    if actual.shape != expected.shape:
        return float("inf")
    return float((actual - expected).norm() / (expected.norm() + 1e-12))


@torch.no_grad()
def input_channels(model: nn.Module, images: Tensor) -> int:
    """`PADDED_CHANNELS` if the model gives the same for images padded to that many, and else 3."""
    if native.simulating():
        return PADDED_CHANNELS
    padded = nn.functional.pad(images, (0, 0, 0, 0, 0, PADDED_CHANNELS - 3))
    with every_token(model):
        try:
            same = difference(model(padded), model(images)) < 1e-2
        except FAILURES:
            return 3
    return PADDED_CHANNELS if same else 3


def _each(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Predictions):
        return Predictions(*map(change, value))
    if isinstance(value, list | tuple):
        return [_each(one, change) for one in value]
    return change(value) if torch.is_tensor(value) else value
