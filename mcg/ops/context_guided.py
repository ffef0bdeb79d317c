"""Everything between and after the context-guided block's two dense convolutions.

Each function takes the ordinary modules that hold its parameters, and updates batch norm's
running statistics as the module would. Results are channels-last. Modules with settings that the
kernels lack run as plain PyTorch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.depthwise_pair import DILATION, depthwise_pair, depthwise_silu, pack_filters
from mcg.ops.native import real, to_nchw, to_nhwc
from mcg.ops.norm.functions import batch_norm, fused_norm
from mcg.ops.norm.statistics import fusable, learned, running_affine, table_of

Gate = tuple[nn.Linear, nn.Linear]


def norm_silu(x: Tensor, norm: nn.Module, gate: Gate | None = None) -> Tensor:
    """Batch norm and SiLU, then channels scaled by a gate on their global mean, if given."""
    if norms := fusable(x, norm):
        return fused_norm(x, norms, "silu", gate=gate_parameters(gate))[0]
    x = F.silu(norm(x))
    if gate is None:
        return x
    squeeze, excite = gate
    return x * excite(squeeze(x.mean((2, 3))).relu()).sigmoid()[:, :, None, None]


def joint_context(
    x: Tensor,
    local: nn.Conv2d,
    surround: nn.Conv2d,
    norm: nn.Module,
    first: nn.Module | None = None,
) -> Tensor:
    """Two depthwise 3×3 convolutions, the second dilated, concatenated; batch norm; SiLU.

    With `first`, that batch norm and a SiLU come before them, applied as the kernel loads.
    """
    norms = fusable(x, norm, *([] if first is None else [first]))
    if not (norms and is_stencil(local, surround)):
        x = x if first is None else batch_norm(x, first, "silu")
        return batch_norm(torch.cat([local(x), surround(x)], 1), norm, "silu")
    dtype = native.autocast_dtype(x)
    nhwc = to_nhwc(native.storable(x.to(dtype)))
    table = table_of(norms[1:], [nhwc]) if first is not None else None
    if not (norm.training or torch.is_grad_enabled()):
        return to_nchw(depthwise_silu(nhwc, table, joint_filters(local, surround, norm))).to(dtype)
    filters = joint_filters(local, surround, None)
    joint, sums = depthwise_pair(nhwc, table, learned(norms[1:]), filters, norms[-1].synced)
    return fused_norm(to_nchw(joint), norms[:1], "silu", sums=sums)[0].to(dtype)


def gate_parameters(gate: Gate | None) -> list[Tensor]:
    return [real(tensor) for layer in gate or () for tensor in (layer.weight, layer.bias)]


def joint_filters(local: nn.Conv2d, surround: nn.Conv2d, folded: nn.Module | None) -> Tensor:
    assert local.bias is not None and surround.bias is not None
    weight = real(torch.cat([local.weight, surround.weight]))
    bias = real(torch.cat([local.bias, surround.bias]))
    if folded is not None:
        scale, shift = running_affine(folded)
        weight, bias = weight * scale.view(-1, 1, 1, 1), bias * scale + shift
    return pack_filters(weight, bias)


def is_stencil(local: nn.Conv2d, surround: nn.Conv2d) -> bool:
    """Whether these are the kernel's biased depthwise 3×3 convolutions."""
    return all(
        conv.weight.shape == (conv.groups, 1, 3, 3)
        and conv.bias is not None
        and conv.stride == (1, 1)
        and conv.dilation == conv.padding == (dilation, dilation)
        and conv.padding_mode == "zeros"
        for conv, dilation in ((local, 1), (surround, DILATION))
    )
