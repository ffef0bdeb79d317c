"""The one pass that turns a trained model into its inference form. Outputs stay the same.

Batch norms go into their convolutions, parallel branches are merged, projections without an
activation go into the layer after them, and concatenations become sums.
"""

from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.model.backbone import Block, DeformableConv, DualConv
from mcg.model.cascaded_attention import CascadedGroupAttention
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.decoder import Decoder
from mcg.model.encoder import Encoder, GlobalAttention
from mcg.model.folding import check
from mcg.model.folding.affine import conv_with_norm, dense_dual, pooled_kernel
from mcg.model.folding.convolutions import (
    FoldedBottomUp,
    FoldedContext,
    FoldedDeformable,
    Fusion,
    Residual,
)
from mcg.model.folding.decoder import FoldedCascade, FoldedDecoder, FoldedEncoder
from mcg.model.folding.layers import Unfolded
from mcg.model.heads import Predictions
from mcg.model.layers import ConvNorm
from mcg.model.neck import BottomUp, RepC3, RepConv, TopDown
from mcg.ops import native
from mcg.ops.context_guided import is_stencil
from mcg.ops.folded_conv import FoldedConv
from mcg.ops.maps import to_images
from mcg.ops.norm.passes import Activation
from mcg.ops.windows import MOST_KEY
from mcg.runtime.console import notice


class Folded(nn.Module):
    """Called as the model is."""

    def __init__(self, model: nn.Module, dtype: torch.dtype, channels: int = 3) -> None:
        super().__init__()
        self.model, self.dtype, self.channels = model, dtype, channels

    def forward(self, images: Tensor) -> Predictions:
        return self.model(images.to(self.dtype))

    def of_pixels(self, pixels: Tensor) -> Predictions:
        """pixels: (B, H, W, 3) uint8."""
        return self.model(to_images(pixels, self.dtype, channels=self.channels))


@torch.no_grad()
def fold(
    model: nn.Module, device: torch.device | None = None, dtype: torch.dtype = torch.float32
) -> Folded:
    """A folded copy on `device`, where it must stay. Maps take `dtype`; boxes stay float32."""
    copy = deepcopy(model).to(device).eval().requires_grad_(False)
    like = next(copy.parameters())
    folder, images = Folder(like, dtype), check.probe(1, like)
    with torch.autocast(like.device.type, enabled=False):
        folded = check.agreeing(copy, folder.rules, images, dtype)
        for name, block in list(check.blocks(copy)):
            copy.set_submodule(name, folded.get(name) or folder.unfolded(block))
        try:
            if not native.simulating():
                copy(images.to(dtype))
        except check.FAILURES as error:  # an edited container may reach into its blocks
            notice(f"The model cannot be folded, so it runs as it is, more slowly: {error}")
            return Folded(
                folder.unfolded(deepcopy(model).to(device).eval().requires_grad_(False)), dtype
            )
        return Folded(
            copy, dtype, check.input_channels(copy, images.to(dtype)) if folder.gpu else 3
        )


class Folder:
    """The rules, by the exact type of a block."""

    def __init__(self, like: Tensor, dtype: torch.dtype) -> None:
        self.device, self.dtype = like.device, dtype
        self.native, self.gpu = native.has_kernel(like), native.on_gpu(like)
        # Queries are few, so a CPU gains little by rounding them.
        self.query_dtype = dtype if self.gpu else like.dtype
        self.rules: check.Rules = {
            ConvNorm: lambda plain: self.conv(plain, plain.activation),
            Block: self.block,
            RepConv: self.rep_conv,
            TopDown: lambda plain: self.fusion(
                plain.fuse, plain.project.conv.out_channels, plain.project
            ),
            BottomUp: self.bottom_up,
            ContextGuidedDown: self.context_guided,
            Encoder: self.encoder,
            Decoder: lambda plain: FoldedDecoder(plain, (dtype, self.query_dtype)),
        }

    def __call__(self, block: nn.Module) -> nn.Module:
        if type(block) is nn.Sequential:
            return nn.Sequential(*map(self, block))
        return self.rules.get(type(block), self.unfolded)(block)

    def unfolded(self, block: nn.Module, dtype: torch.dtype | None = None) -> nn.Module:
        dtype, state = dtype or self.dtype, next(chain(block.parameters(), block.buffers()), None)
        return block if state is None or dtype.itemsize > 2 else Unfolded(block, dtype, self.device)

    def conv(self, plain: ConvNorm, activation: Activation, more_bias: Any = 0) -> FoldedConv:
        weight, bias = conv_with_norm(plain.conv, plain.norm)
        if self.gpu and plain.conv.in_channels == 3:
            weight = F.pad(weight, (0, 0, 0, 0, 0, check.PADDED_CHANNELS - 3))
        return FoldedConv(
            weight,
            bias + more_bias,
            self.dtype,
            activation,
            plain.conv.stride[0],
            plain.conv.groups,
        )

    def rep_conv(self, plain: RepConv) -> FoldedConv:
        wide, narrow = (conv_with_norm(one.conv, one.norm) for one in (plain.wide, plain.narrow))
        return FoldedConv(
            wide[0] + F.pad(narrow[0], [1] * 4), wide[1] + narrow[1], self.dtype, "silu"
        )

    def block(self, plain: Block) -> nn.Module:
        shortcut, bias = self.shortcut(plain.shortcut)
        *body, final = plain.body
        last: list[nn.Module]
        if type(final) is ConvNorm:
            last = [self.conv(final, "relu", 0 if bias is None else bias)]
        elif type(final) is DualConv and self.gpu:
            last = [FoldedConv(dense_dual(final), bias, self.dtype, "relu")]
        elif type(final) is DualConv:  # a CPU is bound by arithmetic, of which the dense has more
            grouped = FoldedConv(
                final.grouped.weight, bias, self.dtype, "relu", 1, final.grouped.groups
            )
            last = [FoldedConv(final.pointwise.weight, None, self.dtype), grouped]
        elif type(final) is DeformableConv and self.native:
            last = [FoldedDeformable(final, bias, self.dtype)]
        else:
            return Block([self(one) for one in plain.body], [self(one) for one in plain.shortcut])
        return Residual(self(nn.Sequential(*body)), shortcut, last)

    def shortcut(self, plain: nn.Sequential) -> tuple[nn.Module, Tensor | None]:
        """Without its bias, which the block's last convolution adds for free."""
        if not plain or type(project := plain[-1]) is not ConvNorm:
            return self(plain), None
        pool = list(plain)[:-1]
        weight, bias = conv_with_norm(project.conv, project.norm)
        if self.gpu and [type(one) for one in pool] == [nn.AvgPool2d]:
            return FoldedConv(pooled_kernel(weight), None, self.dtype, stride=2), bias
        return nn.Sequential(*map(self, pool), FoldedConv(weight, None, self.dtype)), bias

    def fusion(self, plain: RepC3, second_width: int, project: ConvNorm | None) -> Fusion:
        convs = [self(one) for one in plain.convs]
        return Fusion(plain, second_width, project, convs, self(plain.output), self.dtype)

    def bottom_up(self, plain: BottomUp) -> nn.Module:
        return FoldedBottomUp(self(plain.down), self.fusion(plain.fuse, plain.skip_width, None))

    def context_guided(self, plain: ContextGuidedDown) -> nn.Module:
        if self.native and is_stencil(plain.local, plain.surround):
            return FoldedContext(plain, self.dtype)
        return self.unfolded(plain)

    def encoder(self, plain: Encoder) -> nn.Module:
        attention: Any = plain.attention
        dtype = self.query_dtype
        if type(attention) is GlobalAttention:
            attention = deepcopy(attention).to(dtype)
        elif (
            type(attention) is CascadedGroupAttention
            and self.native
            and plain.project.conv.out_channels <= 16 * MOST_KEY
        ):
            attention = FoldedCascade(attention, dtype)
        else:
            attention = self.unfolded(attention, dtype)
        return FoldedEncoder(plain, self(plain.project), attention, dtype)
