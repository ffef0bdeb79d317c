"""The backbone's and the neck's blocks in their inference form."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.model.backbone import DeformableConv
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.folding.affine import Affine, conv_with_norm, first_width, fusion_layers
from mcg.model.layers import ConvNorm
from mcg.model.neck import RepC3
from mcg.ops import context_guided, native
from mcg.ops.deform_conv import packed_columns
from mcg.ops.dense import add_linear_
from mcg.ops.depthwise_pair import depthwise_silu
from mcg.ops.folded_conv import FoldedConv, epilogue
from mcg.ops.native import storable, to_nchw, to_nhwc
from mcg.ops.norm.passes import ACTIVATIONS, affine_table, epilogue_gate_, normalize


def _pointwise(matrix: Tensor, dtype: torch.dtype) -> FoldedConv:
    return FoldedConv(matrix[..., None, None], None, dtype)


class Residual(nn.Module):
    """A backbone block whose last convolutions add the shortcut and activate as they write."""

    def __init__(self, body: nn.Module, shortcut: nn.Module, last: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut, self.last = body, shortcut, nn.ModuleList(last)

    def forward(self, x: Tensor) -> Tensor:
        hidden, total = self.body(x), self.shortcut(x)
        for conv in self.last:
            total = conv(hidden, total)
        return total


class FoldedDeformable(nn.Module):
    """With the block's sum and ReLU."""

    def __init__(self, plain: DeformableConv, more_bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        assert plain.sampler.bias is not None
        more = -plain.sampler.out_channels % 8
        self.sampler = FoldedConv(
            F.pad(plain.sampler.weight, (0, 0, 0, 0, 0, 0, 0, more)), None, dtype
        )
        self.sampler_bias = F.pad(plain.sampler.bias, (0, more))
        weight, bias = conv_with_norm(plain.conv, plain.norm)
        self.product = _pointwise(to_nhwc(weight).flatten(1), dtype)
        self.table = affine_table(bias if more_bias is None else bias + more_bias)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        maps = (to_nhwc(storable(one)) for one in (x, self.sampler(x)))
        columns = to_nchw(packed_columns(*maps, self.sampler_bias).flatten(3))
        return epilogue(self.product(columns), self.table, "relu", residual)[0]


class Fusion(nn.Module):
    """RepC3 on two maps, each through its own half of the first convolutions, which are merged.

    A coarser first map is upsampled after its half, as the epilogue reads it.
    """

    def __init__(
        self,
        plain: RepC3,
        second_width: int,
        project: ConvNorm | None,
        convs: list[nn.Module],
        output: nn.Module,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        weight, bias = Affine.stacked(Affine.of(plain.main), Affine.of(plain.side))
        first, second, more = fusion_layers(
            weight,
            first_width(plain, second_width),
            None if project is None else Affine.of(project),
        )
        self.first, self.second = _pointwise(first, dtype), _pointwise(second, dtype)
        self.table = affine_table(bias if more is None else bias + more)
        self.convs, self.output = nn.ModuleList(convs), output

    def forward(self, first: Tensor, second: Tensor, gate: Tensor | None = None) -> Tensor:
        """`gate` is (B, C): factors that the first map's channels still lack."""
        if gate is None:
            total = self.first(first)
        else:
            weights = self.first.weight.new_empty(len(gate), *self.first.weight.shape[:2])
            torch.mul(self.first.weight.flatten(1), gate[:, None], out=weights)
            total = to_nchw(
                (to_nhwc(first).flatten(1, 2) @ weights.mT).unflatten(1, first.shape[2:])
            )
        if first.shape[2:] == second.shape[2:] and native.on_gpu(first):
            rows = add_linear_(
                to_nhwc(total).flatten(0, 2), to_nhwc(second), self.second.weight.flatten(1)
            )
            total, residual = to_nchw(rows.view(*to_nhwc(second).shape[:3], -1)), None
        else:
            total, residual = self.second(second), total
        x, side = epilogue(total, self.table, "silu", residual, parts=2)
        *convs, last = self.convs
        for conv in convs:
            x = conv(x)
        return self.output(last(x, later=side) if isinstance(last, FoldedConv) else last(x) + side)


class FoldedContext(nn.Module):
    def __init__(self, plain: ContextGuidedDown, dtype: torch.dtype) -> None:
        super().__init__()
        down, reduce = (conv_with_norm(one.conv, one.norm) for one in (plain.down, plain.reduce))
        self.first: Tensor | None
        if native.on_gpu(down[0]):  # the kernels add each bias and apply SiLU as they load
            self.down = FoldedConv(down[0], None, dtype, stride=2)
            self.reduce = FoldedConv(reduce[0], None, dtype)
            self.first = affine_table(down[1])
            self.last = affine_table(reduce[1]), ACTIVATIONS["silu"]
        else:  # oneDNN does that as it writes
            self.down = FoldedConv(*down, dtype, "silu", stride=2)
            self.reduce = FoldedConv(*reduce, dtype, "silu")
            self.first = None
            self.last = affine_table(torch.zeros_like(reduce[1])), ACTIVATIONS[None]
        self.filters = context_guided.joint_filters(plain.local, plain.surround, plain.joint_norm)
        self.gate = context_guided.gate_parameters((plain.squeeze, plain.excite))

    def forward(self, x: Tensor) -> Tensor:
        table, activation = self.last
        gated = normalize(self._reduced(x), None, None, table, [], self.gate, activation, 1, False)
        return to_nchw(gated[0]).to(x.dtype)

    def ungated(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The map before its gate, which saves a pass, and the gate's factors."""
        reduced = self._reduced(x)
        return to_nchw(reduced), epilogue_gate_(reduced, *self.last, self.gate)

    def _reduced(self, x: Tensor) -> Tensor:
        joint = depthwise_silu(to_nhwc(storable(self.down(x))), self.first, self.filters)
        return to_nhwc(storable(self.reduce(to_nchw(joint))))


class FoldedBottomUp(nn.Module):
    def __init__(self, down: nn.Module, fuse: Fusion) -> None:
        super().__init__()
        self.down, self.fuse = down, fuse

    def forward(self, fine: Tensor, skip: Tensor) -> Tensor:
        if isinstance(self.down, FoldedContext) and native.on_gpu(fine):
            down, gate = self.down.ungated(fine)
            return self.fuse(down, skip, gate)
        return self.fuse(self.down(fine), skip)
