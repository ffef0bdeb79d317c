"""The model's form in training. It shares the model's tensors, and gives the same gradients.

Sums and activations go into the norm before them, and projections without an activation go into
the layer after them, by the batch's own statistics.
"""

from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg import ops
from mcg.model.backbone import Block, DualConv
from mcg.model.decoder import POINTS, Decoder, NoisyQueries
from mcg.model.folding import check
from mcg.model.folding.affine import Affine, dense_dual, first_width, fusion_layers, pooled_kernel
from mcg.model.folding.memory import Grid, Memory, Readers, sampled_first
from mcg.model.heads import Predictions
from mcg.model.layers import ConvNorm
from mcg.model.neck import BottomUp, RepC3, RepConv, TopDown
from mcg.ops import native
from mcg.ops.dense import add_linear_, conv_pair, linear
from mcg.ops.maps import add_upsampled
from mcg.ops.native import to_nchw, to_nhwc
from mcg.ops.norm import split_norm
from mcg.ops.norm.passes import affine_table


def fold_for_training(model: nn.Module) -> tuple[nn.Module, int]:
    """The folded form of a model that is on its device, and the channels to pad its images to."""
    like = next(model.parameters())
    form = deepcopy(
        model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    )
    if not native.has_kernel(like):
        return form, 3
    trial, images = _scrambled(model), check.probe(2, like)
    with torch.random.fork_rng([like.device] if like.is_cuda else []):  # a block may draw numbers
        for name, folded in check.agreeing(trial, RULES, images, like.dtype).items():
            plain = form.get_submodule(name)
            form.set_submodule(name, RULES[type(plain)](plain))
            trial.set_submodule(name, folded)
        return form, check.input_channels(trial, images) if native.on_gpu(like) else 3


@torch.no_grad()
def _scrambled(model: nn.Module) -> nn.Module:
    """A copy without the zeros that layers start from, behind which a difference could hide."""
    copy, random = deepcopy(model), torch.Generator().manual_seed(0)
    for parameter in copy.parameters():
        if not parameter.any():
            noise = torch.randn(parameter.shape, generator=random).to(parameter)
            parameter.add_(noise, alpha=0.3 * parameter[0].numel() ** -0.5 if noise.dim() else 0.3)
    return copy


class Form(nn.Module):
    """`precise` are the layers whose weights enter its algebra, and so are not rounded first."""

    def __init__(self, plain: Any, *precise: nn.Module) -> None:
        super().__init__()
        self.plain, self.precise = plain, precise


class _ConvNorm(Form):
    """Also takes images that are padded with channels of zeros."""

    def forward(self, x: Tensor) -> Tensor:
        conv = self.plain.conv
        if x.shape[1] == conv.in_channels:
            return self.plain(x)
        weight = to_nchw(F.pad(to_nhwc(conv.weight), (0, x.shape[1] - conv.in_channels)))
        x = F.conv2d(x, weight, None, conv.stride, conv.padding)
        return ops.batch_norm(x, self.plain.norm, self.plain.activation)


class _Block(Form):
    def forward(self, x: Tensor) -> Tensor:
        (*body, final), hidden = self.plain.body, x
        for layer in body:
            hidden = layer(hidden)
        sides = [self._end(final, hidden), self._shortcut(x)]
        (first, norm), (second, second_norm) = sides[::-1] if sides[0][1] is None else sides
        if norm is None:
            return (first + second).relu_()
        return ops.batch_norm(first, norm, "relu", plus=second, plus_norm=second_norm)

    def _shortcut(self, x: Tensor) -> tuple[Tensor, nn.Module | None]:
        layers = list(self.plain.shortcut)
        if native.on_gpu(x) and [type(one) for one in layers] == [nn.AvgPool2d, ConvNorm]:
            return F.conv2d(x, pooled_kernel(layers[1].conv.weight), stride=2), layers[1].norm
        for layer in layers[:-1]:
            x = layer(x)
        return self._end(layers[-1], x) if layers else (x, None)

    @staticmethod
    def _end(layer: nn.Module, x: Tensor) -> tuple[Tensor, nn.Module | None]:
        """A branch's last layer without its norm, and that norm."""
        if type(layer) is ConvNorm and layer.activation is None:
            return layer.conv(x), layer.norm
        if type(layer) is DualConv and native.on_gpu(x):
            return F.conv2d(x, dense_dual(layer), padding=1), None
        return layer(x), None


def _fuse(
    fuse: RepC3, first: Tensor, second: Tensor, project: Affine | None, identity: Tensor | None
) -> Tensor:
    """RepC3 on two maps, each through its own half of the first convolutions, which are merged."""
    with torch.autocast(first.device.type, enabled=False):
        weight = torch.cat([fuse.main.conv.weight.flatten(1), fuse.side.conv.weight.flatten(1)])
        second_width = second.shape[1] if project is None else len(project.bias)
        if project is None:
            weight = weight.to(first.dtype)
        layers = fusion_layers(weight, first_width(fuse, second_width), project)
    total = linear(to_nhwc(first).flatten(0, 2), layers[0], layers[2])
    if identity is None:
        total = add_linear_(total, to_nhwc(second).to(total.dtype), layers[1].to(total.dtype))
    total = to_nchw(total.view(len(first), *first.shape[2:], -1))
    if identity is not None:
        total = add_upsampled(to_nchw(linear(to_nhwc(second), layers[1])), total, identity)
    x, side = split_norm(total, fuse.main.norm, fuse.side.norm, "silu")
    for number, conv in enumerate(fuse.convs, 1):
        later = side if number == len(fuse.convs) else None
        if type(conv) is RepConv:
            wide, narrow = conv_pair(x, conv.wide.conv.weight, conv.narrow.conv.weight)
            x = ops.batch_norm(
                wide, conv.wide.norm, "silu", plus=narrow, plus_norm=conv.narrow.norm, later=later
            )
        else:
            x = conv(x) if later is None else conv(x) + later
    return fuse.output(x)


class _TopDown(Form):
    def __init__(self, plain: TopDown) -> None:
        super().__init__(plain, plain.project, plain.fuse.main, plain.fuse.side)
        self.identity = affine_table(torch.zeros_like(plain.fuse.main.norm.bias).repeat(2))

    def forward(self, coarse: Tensor, backbone_map: Tensor) -> Tensor:
        backbone_map = backbone_map.to(coarse.dtype)
        project = Affine.of(self.plain.project, backbone_map)
        return _fuse(self.plain.fuse, coarse, backbone_map, project, self.identity)


class _BottomUp(Form):
    def forward(self, fine: Tensor, skip: Tensor) -> Tensor:
        return _fuse(self.plain.fuse, self.plain.down(fine), skip, None, None)


class _Decoder(Form):
    def __init__(self, plain: Decoder) -> None:
        values = [plain.layer(i).cross_attention.value for i in range(len(plain.layers))]
        super().__init__(
            plain, plain.memory, plain.selection.project, plain.selection.heads.classify, *values
        )
        self._grids: dict[tuple[int, int], Grid] = {}

    def memory(self, maps: list[Tensor], noisy: int = 0) -> Memory:
        with torch.autocast(maps[0].device.type, enabled=False):
            pairs = zip(self.plain.memory.project, maps, strict=True)
            levels = [Affine.of(project, x) for project, x in pairs]
            way = sampled_first(maps, self.plain.selection.queries + noisy)
            return Memory(maps, Readers(self.plain, levels, way, (maps[0].dtype, maps[0].dtype)))

    def forward(self, maps: list[Tensor], noisy: NoisyQueries | None = None) -> Predictions:
        selection, size = self.plain.selection, (maps[0].shape[2], maps[0].shape[3])
        maps = [x.to(native.autocast_dtype(x)) for x in maps]
        memory = self.memory(maps, 0 if noisy is None else noisy.labels.shape[1])
        if size not in self._grids:
            self._grids[size] = Grid.of(maps)
        tokens, anchor_logits = memory.select(selection, self._grids[size])
        tokens = ops.add_layer_norm(
            tokens, selection.project.bias.expand_as(tokens), selection.norm
        )

        def attend(layer: int, queries: Tensor, cxcywh: Tensor) -> Tensor:
            cross = self.plain.layer(layer).cross_attention
            both = Affine.stacked(Affine.of(cross.offsets), Affine.of(cross.weights))
            return cross.output(memory.read(layer + 1, linear(queries, *both), cxcywh, POINTS))

        return self.plain.decode(*selection.predict(tokens, anchor_logits), attend, noisy)


RULES: check.Rules = {
    ConvNorm: _ConvNorm,
    Block: _Block,
    TopDown: _TopDown,
    BottomUp: _BottomUp,
    Decoder: _Decoder,
}
