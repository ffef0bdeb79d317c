"""The one pass that turns a trained model into its inference form. Outputs stay the same.

Batch norms go into their convolutions, parallel branches are merged, projections without an
activation go into the layer after them, and concatenations become sums.
"""

from copy import deepcopy
from functools import singledispatch

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.model.backbone import Block, DeformableConv, DualConv
from mcg.model.cascaded_attention import CascadeHead
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.decoder import Decoder
from mcg.model.folding.affine import Affine, conv_with_norm
from mcg.model.folding.decoder import fold_decoder
from mcg.model.layers import ConvNorm, Linear
from mcg.model.neck import BottomUp, RepC3, RepConv, TopDown, upsample
from mcg.model.rtdetr import RTDETR
from mcg.ops import context_guided, native
from mcg.ops.depthwise_pair import depthwise_pair
from mcg.ops.folded_conv import Activation, FoldedConv
from mcg.ops.gated_norm import affine_silu_


@torch.no_grad()
def fold(
    model: RTDETR, device: torch.device | None = None, dtype: torch.dtype = torch.float32
) -> nn.Module:
    """A folded copy on `device`, where it must stay. It takes `dtype`; boxes stay float32."""
    return _fold(deepcopy(model).to(device).eval().requires_grad_(False), dtype)


def _fold_children(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    for name, child in module.named_children():
        setattr(module, name, _fold(child, dtype))
    return module


_fold = singledispatch(_fold_children)


@_fold.register
def _(module: Linear | nn.LayerNorm, dtype: torch.dtype) -> nn.Module:
    return module.to(dtype)


@_fold.register
def _(module: CascadeHead, dtype: torch.dtype) -> nn.Module:
    return _fold_children(module, dtype).to(dtype)


@_fold.register
def _(module: ConvNorm, dtype: torch.dtype) -> nn.Module:
    return _conv(module, dtype, module.activation)


def _conv(module: ConvNorm, dtype: torch.dtype, activation: Activation) -> FoldedConv:
    weight, bias = conv_with_norm(module.conv, module.norm)
    return FoldedConv(weight, bias, dtype, activation, module.conv.stride[0], module.conv.groups)


@_fold.register
def _(module: RepConv, dtype: torch.dtype) -> nn.Module:
    wide, narrow = (conv_with_norm(part.conv, part.norm) for part in (module.wide, module.narrow))
    return FoldedConv(wide[0] + F.pad(narrow[0], [1] * 4), wide[1] + narrow[1], dtype, "silu")


@_fold.register
def _(module: DeformableConv, dtype: torch.dtype) -> nn.Module:
    assert isinstance(module.norm, nn.BatchNorm2d) and module.conv.bias is not None
    module.conv.weight.data, module.conv.bias.data = conv_with_norm(module.conv, module.norm)
    module.norm = nn.Identity()
    return module.to(dtype)


class _Residual(nn.Module):
    """A backbone block whose last convolutions add the shortcut and activate as they write."""

    def __init__(self, body: nn.Module, shortcut: nn.Module, last: list[FoldedConv]) -> None:
        super().__init__()
        self.body, self.shortcut, self.last = body, shortcut, nn.ModuleList(last)

    def forward(self, x: Tensor) -> Tensor:
        hidden, total = self.body(x), self.shortcut(x)
        for conv in self.last:
            total = conv(hidden, total)
        return total


@_fold.register
def _(module: Block, dtype: torch.dtype) -> nn.Module:
    final = module.body[-1]
    if isinstance(final, ConvNorm):
        last = [_conv(final, dtype, "relu")]
    elif isinstance(final, DualConv):
        last = _dual(final, dtype)
    else:
        return _fold_children(module, dtype)
    return _Residual(_fold(module.body[:-1], dtype), _fold(module.shortcut, dtype), last)


def _dual(module: DualConv, dtype: torch.dtype) -> list[FoldedConv]:
    grouped, pointwise, groups = (
        module.grouped.weight,
        module.pointwise.weight,
        module.grouped.groups,
    )
    if (
        grouped.is_cpu
    ):  # bound by arithmetic, of which one dense convolution has nearly 3 times more
        return [
            FoldedConv(pointwise, None, dtype),
            FoldedConv(grouped, None, dtype, "relu", 1, groups),
        ]
    return [FoldedConv(dense_dual(grouped, pointwise, groups), None, dtype, "relu")]


def dense_dual(grouped: Tensor, pointwise: Tensor, groups: int) -> Tensor:
    dense = F.pad(pointwise, [1] * 4)
    for group, (rows, weight) in enumerate(
        zip(dense.chunk(groups), grouped.chunk(groups), strict=True)
    ):
        rows.chunk(groups, 1)[group].add_(weight)
    return dense


class _Fusion(nn.Module):
    """RepC3 on two maps, each through its own half of the first convolutions.

    A `coarser` first map is upsampled after its half, not before.
    """

    def __init__(
        self,
        fuse: RepC3,
        first_width: int,
        project: Affine | None,
        coarser: bool,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.firsts, self.seconds, self.coarser = nn.ModuleList(), nn.ModuleList(), coarser
        for branch in (fuse.main, fuse.side):
            weight, bias = Affine.of(branch)
            second = Affine(weight[:, first_width:], bias)
            self.firsts.append(FoldedConv(weight[:, :first_width, None, None], None, dtype))
            self.seconds.append((second.after(project) if project else second).conv(dtype, "silu"))
        self.convs, self.output = _fold(fuse.convs, dtype), _fold(fuse.output, dtype)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        shares = [conv(first) for conv in self.firsts]
        if self.coarser:
            shares = [upsample(share) for share in shares]
        main, side = (conv(second, share) for conv, share in zip(self.seconds, shares, strict=True))
        return self.output(self.convs(main).add_(side))


@_fold.register
def _(module: TopDown, dtype: torch.dtype) -> nn.Module:
    project = Affine.of(module.project)
    return _Fusion(module.fuse, len(project.bias), project, True, dtype)


@_fold.register
def _(module: BottomUp, dtype: torch.dtype) -> nn.Module:
    first_width = module.fuse.main.conv.in_channels - module.skip_width
    module.down = _fold(module.down, dtype)
    module.fuse = _Fusion(module.fuse, first_width, None, False, dtype)  # type: ignore[assignment]
    return module


class _ContextGuided(nn.Module):
    def __init__(self, block: ContextGuidedDown, dtype: torch.dtype) -> None:
        super().__init__()
        self.down, self.dilation = _conv(block.down, dtype, "silu"), block.surround.dilation[0]
        self.filters = context_guided.joint_filters(block.local, block.surround, block.joint_norm)
        self.reduce = FoldedConv(block.reduce.conv.weight, None, dtype)
        self.affine = context_guided.running_affine(block.reduce.norm)
        self.gate = context_guided.gate_parameters((block.squeeze, block.excite))

    def forward(self, x: Tensor) -> Tensor:
        joint = depthwise_pair(native.to_nhwc(self.down(x)), self.filters, self.dilation, True)
        reduced = native.to_nhwc(self.reduce(native.to_nchw(joint)))
        affine_silu_(reduced, self.affine, self.gate)
        return native.to_nchw(reduced)


@_fold.register
def _(module: ContextGuidedDown, dtype: torch.dtype) -> nn.Module:
    fused = native.has_kernel(module.local.weight)
    return _ContextGuided(module, dtype) if fused else module.to(dtype)


@_fold.register
def _(module: Decoder, dtype: torch.dtype) -> nn.Module:
    return _fold_children(fold_decoder(module, dtype), dtype)
