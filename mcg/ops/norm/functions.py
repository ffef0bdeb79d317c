"""The norm as the model calls it, on NCHW maps.

Each function takes the ordinary modules that hold its parameters, and updates their running
statistics as they would. Results are channels-last. Modules with settings that the kernels lack
run as plain PyTorch.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.native import to_nchw, to_nhwc
from mcg.ops.norm.passes import ACTIVATIONS, Activation, normalize
from mcg.ops.norm.statistics import Norm, fusable, learned, table_of


def activate(x: Tensor, activation: Activation) -> Tensor:
    return x if activation is None else getattr(F, activation)(x)


def batch_norm(
    x: Tensor,
    norm: nn.Module,
    activation: Activation = None,
    *,
    plus: Tensor | None = None,
    plus_norm: nn.Module | None = None,
    later: Tensor | None = None,
) -> Tensor:
    """`activation(norm(x) + plus_norm(plus)) + later`, in three launches each way.

    Args:
        x: (B, C, H, W).
        norm: A batch norm.
        activation: "relu", "silu" or None.
        plus: A map of the same shape, added before the activation.
        plus_norm: That map's own batch norm. Without one, it is a residual.
        later: A map of the same shape, added after the activation.
    """
    if norms := fusable(x, norm, *([] if plus_norm is None else [plus_norm])):
        return fused_norm(x, norms, activation, plus, later)[0]
    x = norm(x)
    if plus is not None:
        x = x + (plus if plus_norm is None else plus_norm(plus))
    return activate(x, activation) if later is None else activate(x, activation) + later


def split_norm(
    x: Tensor, first: nn.Module, second: nn.Module, activation: Activation
) -> list[Tensor]:
    """Each half of x's channels through its own norm and the activation, as two maps."""
    if norms := fusable(x, first, second):
        return fused_norm(x, norms, activation, parts=2)
    halves = zip((first, second), x.chunk(2, 1), strict=True)
    return [activate(norm(half), activation) for norm, half in halves]


def fused_norm(
    x: Tensor,
    norms: Sequence[Norm],
    activation: Activation,
    plus: Tensor | None = None,
    later: Tensor | None = None,
    parts: int = 1,
    gate: Sequence[Tensor] = (),
    sums: Tensor | None = None,
) -> list[Tensor]:
    first = to_nhwc(native.storable(x))
    second, later = (None if t is None else to_nhwc(t.to(first.dtype)) for t in (plus, later))
    table = table_of(
        norms, [first, second] if second is not None and len(norms) == 2 else [first], sums
    )
    options = ACTIVATIONS[activation], parts, norms[0].synced
    outputs = normalize(first, second, later, table, learned(norms), list(gate), *options)
    return [to_nchw(output).to(x.dtype) for output in outputs[:parts]]
