"""Counts what a GPU would launch and move, with no GPU: `python -m mcg.cost [train|infer|block]`.

The work runs on tensors without values, and takes the GPU's way at each choice. One call of a torch
operator counts as one launch, though a few make several. Each tensor that a call touches counts as
read or written once. On an H100 a tiny launch costs 2 to 3 µs, and a pass moves about 2.5 TB/s.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from mcg.data.batches import Batch
from mcg.data.loading.augment import MOST_IGNORED
from mcg.infer.outputs import best_classes, ranked_rows
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.folding import fold
from mcg.model.folding.convolutions import FoldedContext
from mcg.model.rtdetr import build_model
from mcg.ops import native
from mcg.ops.registry import BODIES
from mcg.runtime.torch_private import DispatchMode, shapes_only
from mcg.train.distributed.world import World
from mcg.train.recipe import load_recipe
from mcg.train.trainer import Trainer

_FREE = (
    "empty",
    "detach",
    "_unsafe_view",
    "prim.",
    "_local_scalar",
    "lift_fresh",
    "profiler",
    "promote_types",
)
_FIRST_UNREAD = ("aten.gather", "index.Tensor", "new_zeros", "_like")  # in whole or in large part
_SAMPLED = {"mcg_kernels.attend": (0,), "mcg_kernels.sample_levels": (3, 6)}  # by argument


@dataclass
class Cost:
    """Launches, bytes and floating-point operations, by operator."""

    rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    saved_bytes: int = 0  # for the backward pass

    @property
    def launches(self) -> int:
        return sum(row[0] for row in self.rows.values())

    @property
    def bytes(self) -> int:
        return sum(row[1] for row in self.rows.values())

    def __str__(self) -> str:
        rows = sorted(self.rows.items(), key=lambda row: -5e6 * row[1][0] - row[1][1])
        total = "all", [sum(column) for column in zip(*self.rows.values(), strict=True)]
        lines = [
            f"{n:5} launches {moved / 1e9:7.3f} GB {flops / 1e9:6.0f} GFLOP  {name}"
            for name, (n, moved, flops) in (total, *rows[:40])
        ]
        return "\n".join(
            [*lines, f"{self.saved_bytes / 2**30:.2f} GiB saved for the backward pass"]
        )


class _AsGpu(DispatchMode):
    """Looks inside our ops, and stands in for the operators that only a GPU has."""

    def __init__(self, cost: Cost | None = None) -> None:
        super().__init__()
        self.cost = cost

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, str(op)
        if op.namespace == "mcg":
            with self:
                return BODIES[op.name()](*args, **kwargs)
        with self:  # inside our ops, a composite arrives whole
            parts = op.decompose(*args, **kwargs) if op.namespace == "aten" else NotImplemented
        if parts is not NotImplemented:
            return parts
        if op is torch.ops.aten.convolution.default and args[2] is not None:
            with self:  # after cuDNN's convolution, torch adds the bias in a pass of its own
                return op(*args[:2], None, *args[3:]).add_(args[2][:, None, None])
        result: Any
        if "cudnn_convolution" in name:
            result = torch.conv2d(args[0], args[1], None, *args[-4:])
        elif "bmm.dtype" in name:
            result = torch.bmm(*args[:2]).float()
        else:
            result = None if op.namespace == "mcg_kernels" else op(*args, **kwargs)
        if self.cost is not None and not op.is_view and not any(part in name for part in _FREE):
            skipped = next((at for key, at in _SAMPLED.items() if key in name), ())
            skipped = (0,) if any(part in name for part in _FIRST_UNREAD) else skipped
            read = [
                arg
                for i, arg in enumerate(args)
                if i not in skipped or (i == 6 and torch.is_tensor(arg))
            ]
            # An `out` is the result again.
            tensors = _tensors([read, [v for k, v in kwargs.items() if k != "out"], result])
            row = self.cost.rows[name]
            row[0] += 1
            row[1] += sum(min(one.nbytes, one.untyped_storage().nbytes()) for one in tensors)
            if op.overloadpacket in flop_registry and "dtype" not in name:
                row[2] += flop_registry[op.overloadpacket](*args, **kwargs, out_val=result)
        return result


def _tensors(value: Any) -> Iterator[Tensor]:
    if torch.is_tensor(value):
        yield value
    elif isinstance(value, Sequence) and not isinstance(value, str):
        for one in value:
            yield from _tensors(one)


def count(work: Callable[[], object]) -> Cost:
    """Of the second call, since the first may fill caches."""
    cost, saved = Cost(), {}

    def keep(tensor: Tensor) -> Tensor:
        saved[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    with native.as_on_gpu(), shapes_only():
        with _AsGpu():
            work()
        with _AsGpu(cost), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            work()
    cost.saved_bytes = sum(storage.nbytes() for storage in saved.values())
    return cost


def training_step(model: str = "mcg", batch: int = 16, size: int = 640, objects: int = 256) -> Cost:
    recipe = load_recipe(model=model, batch=batch, size=size)
    with native.as_on_gpu():
        trainer = Trainer(build_model(model), recipe, World(torch.device("cpu")), batch)

    def step() -> None:
        pixels = torch.empty(batch, size, size, 3, dtype=torch.uint8)
        labels, counts = (
            torch.empty(batch, objects, dtype=torch.int64),
            torch.empty(batch, dtype=torch.int64),
        )
        noise, ignored = (
            torch.empty(batch, 2 * recipe.denoising, 6),
            torch.empty(batch, MOST_IGNORED, 4),
        )
        targets = labels, torch.empty(batch, objects, 4), counts, noise, ignored
        trainer.step(Batch(pixels, torch.empty(batch, 3, 3), *targets), torch.empty(2))

    return count(step)


@torch.no_grad()
def inference(model: str = "mcg", batch: int = 32, size: int = 640) -> Cost:
    with native.as_on_gpu():
        folded = fold(build_model(model), dtype=torch.float16)
    shape = batch, size, size, 3
    return count(
        lambda: ranked_rows(folded.of_pixels(torch.empty(shape, dtype=torch.uint8)), best_classes)
    )


def context_block(training: bool, batch: int = 16, channels: int = 128, side: int = 160) -> Cost:
    block = ContextGuidedDown(channels).to(memory_format=torch.channels_last).train(training)
    with native.as_on_gpu(), torch.no_grad():
        form = block if training else FoldedContext(block, torch.bfloat16)

    def run() -> None:
        x = torch.empty(batch, side, side, channels, dtype=torch.bfloat16, requires_grad=training)
        with torch.autocast("cpu"), torch.set_grad_enabled(training):
            y = form(native.to_nchw(x))
        if training:
            torch.autograd.grad(y, [x, *block.parameters()], torch.empty_like(y))

    return count(run)


def main(
    work: Literal["train", "infer", "block"] = "train",
    /,
    model: str = "mcg",
    batch: int = 16,
    size: int = 640,
) -> None:
    """Print the cost of a training step, of inference or of the context-guided block."""
    if work == "block":
        print(*(context_block(training, batch) for training in (False, True)), sep="\n\n")
    else:
        print((training_step if work == "train" else inference)(model, batch, size))


if __name__ == "__main__":
    import tyro

    tyro.cli(main)
