"""An op with its inputs, and how far its results lie from the reference's."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mcg import ops

# The largest `error` that rounding explains.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 3e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
CPU_DTYPES = torch.float32, torch.float64
GPU_DTYPES = torch.float32, torch.float16, torch.bfloat16
# Like parameters, these inputs stay float32 under mixed precision.
_REAL = "offset", "mask", "xy", "weights", "cost", "real", "boxes"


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
            wanted = real if name.partition("_")[0] in _REAL else dtype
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
