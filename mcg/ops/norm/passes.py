"""gate · activation(norm(x) + second) + later as one op, on NHWC maps, with its gradient.

`second` has a norm of its own if the table is twice as wide as x. `gate` is empty, or the weight
and bias of the gate's two linear layers.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from mcg.ops.native import kernels, real_dtype
from mcg.ops.norm.spans import empty_sums, spans_per_image
from mcg.ops.norm.statistics import SCALE, SHIFT, TABLE_ROWS, gradient_terms, learned_gradients
from mcg.ops.registry import operator

Activation = Literal["relu", "silu"] | None
ACTIVATIONS: dict[Activation, int] = {None: 0, "relu": 1, "silu": 2}

GATE_SPANS = 64  # for an image, whose gate one block works out


def affine_table(shift: Tensor, scale: Tensor | float = 1) -> Tensor:
    table = shift.new_zeros(TABLE_ROWS, len(shift), dtype=real_dtype(shift))
    table[SCALE], table[SHIFT] = scale, shift
    return table


def _pool_and_gate(
    x: Tensor, table: Tensor, activation: int, gate: list[Tensor], output: list[Tensor]
) -> list[Tensor]:
    """Returns the gate's input, its hidden layer and its factor. `output` takes the ungated map."""
    sums, state = empty_sums(x, 1, most=GATE_SPANS), _empty_gate(x, gate)
    kernels.apply(x, None, table, activation, None, None, sums.shape[1], output, sums)
    kernels.gate(sums, x.shape[1] * x.shape[2], gate, *state)
    return state


def _empty_gate(x: Tensor, gate: list[Tensor]) -> list[Tensor]:
    widths = (x.shape[3], gate[0].shape[0], x.shape[3]) if gate else ()
    return [x.new_empty(x.shape[0], width, dtype=real_dtype(x)) for width in widths]


def _empty_parts(x: Tensor, parts: int) -> list[Tensor]:
    return [x.new_empty(*x.shape[:3], x.shape[3] // parts) for _ in range(parts)]


@operator("normalize", differentiable=True)
def normalize(
    x: Tensor,
    second: Tensor | None,
    later: Tensor | None,
    table: Tensor,
    learned: list[Tensor],
    gate: list[Tensor],
    activation: int,
    parts: int,
    synced: bool,
) -> list[Tensor]:
    """The output, in `parts` by channel, and then the gate's state.

    `learned` holds the parameters that made the table, which takes no gradient itself. At
    inference `second` may have half the height and width, and is then read as if upsampled.
    """
    output = _empty_parts(x, parts)
    state = _pool_and_gate(x, table, activation, gate, []) if gate else []
    factor = state[2] if gate else None
    kernels.apply(x, second, table, activation, factor, later, spans_per_image(x), output, None)
    return output + state


@torch.library.register_fake(normalize)
def _(
    x: Tensor,
    second: Any,
    later: Any,
    table: Any,
    learned: Any,
    gate: list[Tensor],
    activation: int,
    parts: int,
    synced: bool,
) -> list[Tensor]:
    return _empty_parts(x, parts) + _empty_gate(x, gate)


@operator("epilogue_", mutates=["x"])
def epilogue_(
    x: Tensor, residual: Tensor | None, later: Tensor | None, table: Tensor, activation: int
) -> None:
    """`normalize` in place, for inference."""
    kernels.apply(x, residual, table, activation, None, later, spans_per_image(x), [x], None)


@operator("epilogue_gate_", mutates=["x"])
def epilogue_gate_(x: Tensor, table: Tensor, activation: int, gate: list[Tensor]) -> Tensor:
    """Activates in place, and returns the gate's (B, C) factor for a later layer to apply."""
    return _pool_and_gate(x, table, activation, gate, [x])[2]


@torch.library.register_fake(epilogue_gate_)
def _(x: Tensor, table: Tensor, activation: int, gate: list[Tensor]) -> Tensor:
    return _empty_gate(x, gate)[2]


def _gate_backward(
    sums: Tensor, pixels: int, gate: list[Tensor], state: list[Tensor]
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """From each image's five sums to the norm's two, a pixel's gradient through the global mean,
    and the gradients of the gate's parameters.
    """
    pooled, hidden, factor = state
    with torch.autocast(sums.device.type, enabled=False):
        second = torch.ops.aten.sigmoid_backward(sums[:, 4], factor)
        first = torch.ops.aten.threshold_backward(second @ gate[2], hidden, 0)
        grads = [first.T @ pooled, first.sum(0), second.T @ hidden, second.sum(0)]
        grad_pooled = (first @ gate[0]).div_(pixels)
    merged = (sums[:, :2] * factor[:, None]).addcmul_(sums[:, 2:4], grad_pooled[:, None])
    return merged, grad_pooled, grads


@operator("normalize_backward")
def normalize_backward(
    grads: list[Tensor],
    x: Tensor,
    second: Tensor | None,
    table: Tensor,
    gate: list[Tensor],
    state: list[Tensor],
    activation: int,
    synced: bool,
) -> list[Tensor]:
    """The gradient terms, and the gradients of x, of `second` if given, and of the gate."""
    grads = [grad.contiguous() for grad in grads]
    sums = empty_sums(x, 5 if gate else 2, table.shape[1] // x.shape[3])
    kernels.gradient_sums(x, second, table, activation, grads, sums)
    factor, grad_pooled, gate_grads = None, None, list[Tensor]()
    if gate:
        factor, pixels = state[2], x.shape[1] * x.shape[2]
        sums, grad_pooled, gate_grads = _gate_backward(sums.sum(1), pixels, gate, state)
    terms = gradient_terms(sums.view(-1, 2, table.shape[1]), table, synced)
    maps = [x.new_empty(x.shape) for _ in range(1 if second is None else 2)]
    setting = x, second, table, activation, factor, grad_pooled
    kernels.input_gradient(*setting, terms, grads, spans_per_image(x), maps)
    return [terms, *maps, *gate_grads]


@torch.library.register_fake(normalize_backward)
def _(
    grads: Any, x: Tensor, second: Tensor | None, table: Tensor, gate: list[Tensor], *_: Any
) -> list[Tensor]:
    like = table[1:], x, *([] if second is None else [second]), *gate
    return [tensor.new_empty(tensor.shape) for tensor in like]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    x, second, later, table, learned, gate, ctx.activation, ctx.parts, ctx.synced = inputs
    ctx.norms, ctx.later = len(learned) // 2, later is not None
    ctx.mark_non_differentiable(*output[ctx.parts :])
    ctx.save_for_backward(x, second, table, *gate, *output[ctx.parts :])


def _backward(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    x, second, table, *gate = ctx.saved_tensors
    terms, grad_x, *rest = normalize_backward(
        grads[: ctx.parts], x, second, table, gate[:4], gate[4:], ctx.activation, ctx.synced
    )
    grad_second = None if second is None else rest.pop(0)
    grad_later, grad_learned = grads[0] if ctx.later else None, learned_gradients(terms, ctx.norms)
    return grad_x, grad_second, grad_later, None, grad_learned, rest, None, None, None


torch.library.register_autograd(normalize, _backward, setup_context=_save)
