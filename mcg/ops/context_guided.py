"""Everything between and after the context-guided block's two dense convolutions.

Each function takes the ordinary modules that hold its parameters, and updates batch norm's
running statistics as the module would. Results are channels-last. Modules with settings that the
kernels lack run as plain PyTorch.
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from mcg.ops import gated_norm, native
from mcg.ops.depthwise_pair import depthwise_pair, pack_filters
from mcg.ops.native import real, to_nchw, to_nhwc

Gate = tuple[nn.Linear, nn.Linear]


def norm_silu_reference(x: Tensor, norm: _BatchNorm, gate: Gate | None = None) -> Tensor:
    x = F.silu(norm(x))
    if gate is None:
        return x
    squeeze, excite = gate
    return x * excite(squeeze(x.mean((2, 3))).relu()).sigmoid()[:, :, None, None]


def joint_context_reference(
    x: Tensor, local: nn.Conv2d, surround: nn.Conv2d, norm: _BatchNorm
) -> Tensor:
    return F.silu(norm(torch.cat([local(x), surround(x)], 1)))


def norm_silu(x: Tensor, norm: _BatchNorm, gate: Gate | None = None) -> Tensor:
    """Batch norm and SiLU, then channels scaled by a gate on their global mean, if given."""
    if not _fusable(x, norm):
        return norm_silu_reference(x, norm, gate)
    nhwc = to_nhwc(native.storable(x))
    synced = norm.training and isinstance(norm, nn.SyncBatchNorm) and dist.is_initialized()
    moments = _batch_moments(nhwc, norm, synced) if norm.training else _running_moments(norm)
    parameters = real(norm.weight), real(norm.bias), gate_parameters(gate)
    output, _ = gated_norm.norm_silu(nhwc, moments, *parameters, norm.eps, norm.training, synced)
    return to_nchw(output).to(x.dtype)


def joint_context(x: Tensor, local: nn.Conv2d, surround: nn.Conv2d, norm: _BatchNorm) -> Tensor:
    """Two depthwise 3×3 convolutions, the second dilated, concatenated; batch norm; SiLU."""
    dilation = surround.dilation[0]
    if not (_fusable(x, norm) and _is_stencil(local, 1) and _is_stencil(surround, dilation)):
        return joint_context_reference(x, local, surround, norm)
    x = x.to(native.autocast_dtype(x))
    one_pass = not (norm.training or torch.is_grad_enabled())
    filters = joint_filters(local, surround, norm if one_pass else None)
    joint = depthwise_pair(to_nhwc(native.storable(x)), filters, dilation, one_pass)
    return (to_nchw(joint) if one_pass else norm_silu(to_nchw(joint), norm)).to(x.dtype)


def gate_parameters(gate: Gate | None) -> list[Tensor]:
    return [real(tensor) for layer in gate or () for tensor in (layer.weight, layer.bias)]


def running_affine(norm: _BatchNorm) -> Tensor:
    """(2, C): the scale and shift that `norm` amounts to at inference."""
    moments = _running_moments(norm)
    return gated_norm.norm_affine(moments, real(norm.weight), real(norm.bias), norm.eps)


def joint_filters(local: nn.Conv2d, surround: nn.Conv2d, folded: _BatchNorm | None) -> Tensor:
    assert local.bias is not None and surround.bias is not None
    weight = real(torch.cat([local.weight, surround.weight]))
    bias = real(torch.cat([local.bias, surround.bias]))
    if folded is not None:
        scale, shift = running_affine(folded)
        weight, bias = weight * scale.view(-1, 1, 1, 1), bias * scale + shift
    return pack_filters(weight, bias)


def _fusable(x: Tensor, norm: nn.Module) -> bool:
    return (
        native.has_kernel(x)
        and x.dim() == 4
        and x.numel() > 0
        and isinstance(norm, _BatchNorm)
        and norm.affine
        and norm.track_running_stats
        and norm.momentum is not None
        and getattr(norm, "process_group", None) is None
    )


def _is_stencil(conv: nn.Conv2d, dilation: int) -> bool:
    """Whether this is a biased depthwise 3×3 convolution that keeps the map's size."""
    return (
        conv.weight.shape == (conv.groups, 1, 3, 3)
        and conv.bias is not None
        and conv.stride == (1, 1)
        and conv.dilation == conv.padding == (dilation, dilation)
        and conv.padding_mode == "zeros"
    )


def _running_moments(norm: _BatchNorm) -> Tensor:
    assert norm.running_mean is not None and norm.running_var is not None
    return real(torch.stack([norm.running_mean, norm.running_var]))


@torch.no_grad()
def _batch_moments(nhwc: Tensor, norm: _BatchNorm, synced: bool) -> Tensor:
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None and norm.momentum is not None
    count = nhwc.numel() // nhwc.shape[3] * (dist.get_world_size() if synced else 1)
    if count < 2:
        raise ValueError("Batch norm needs more than one value per channel when training.")
    moments = gated_norm.channel_moments(nhwc, synced)
    mean, variance = moments.to(norm.running_mean.dtype)
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
    norm.num_batches_tracked += 1
    return moments
