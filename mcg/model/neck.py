"""Fuses the scales: down the pyramid to the finest map, then back up."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.model.config import ModelConfig
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.layers import ConvNorm


def upsample(x: Tensor) -> Tensor:
    # Autocast would widen the largest maps in the network to float32, only to copy them.
    with torch.autocast(x.device.type, enabled=False):
        return F.interpolate(x, scale_factor=2.0)


class RepConv(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide, self.narrow = ConvNorm(width, width, 3), ConvNorm(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.wide(x) + self.narrow(x))


class RepC3(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        inner = int(outputs * config.neck_fraction)
        self.main = ConvNorm(inputs, inner, activation="silu")
        self.side = ConvNorm(inputs, inner, activation="silu")
        self.convs = nn.Sequential(*(RepConv(inner) for _ in range(3)))
        widen = inner != outputs
        self.output = ConvNorm(inner, outputs, activation="silu") if widen else nn.Identity()

    def forward(self, *maps: Tensor) -> Tensor:
        x = torch.cat(maps, 1)
        return self.output(self.convs(self.main(x)) + self.side(x))


class TopDown(nn.Module):
    """Fuses a coarser map into one of the backbone's."""

    def __init__(self, backbone_width: int, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.project = ConvNorm(backbone_width, config.width)
        self.fuse = RepC3(2 * config.width, outputs, config)

    def forward(self, coarse: Tensor, backbone_map: Tensor) -> Tensor:
        return self.fuse(upsample(coarse), self.project(backbone_map))


class BottomUp(nn.Module):
    """Fuses a finer map into one from the way down."""

    def __init__(self, inputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.down: nn.Module
        self.skip_width = config.width
        if config.context_guided:
            self.down, width = ContextGuidedDown(inputs, config.context_dilation), 2 * inputs
        else:
            self.down, width = ConvNorm(inputs, config.width, 3, 2, "silu"), config.width
        self.fuse = RepC3(width + config.width, config.width, config)

    def forward(self, fine: Tensor, skip: Tensor) -> Tensor:
        return self.fuse(self.down(fine), skip)


class Neck(nn.Module):
    """A name's digit is its map's level: the stride is 2 to that power."""

    def __init__(self, backbone_widths: list[int], config: ModelConfig, unread_step: bool) -> None:
        super().__init__()
        c2, c3, c4, _ = backbone_widths
        width, strides = config.width, config.decoder_strides
        self.lateral5 = ConvNorm(width, width, activation="silu")
        self.to_y4 = TopDown(c4, width, config)
        self.lateral4 = ConvNorm(width, width, activation="silu")
        self.to_x3 = TopDown(c3, width, config)
        self.to_n2 = TopDown(c2, width // 2, config) if 4 in strides else None
        self.to_n3 = BottomUp(width // 2, config) if 4 in strides else None
        self.to_n4 = BottomUp(width, config)
        self.to_n5 = BottomUp(width, config) if 32 in strides or unread_step else None
        self.widths = [width // 2 if stride == 4 else width for stride in strides]

    def forward(self, c2: Tensor, c3: Tensor, c4: Tensor, encoded: Tensor) -> list[Tensor]:
        """The maps that the decoder reads, finest first."""
        y5 = self.lateral5(encoded)
        y4 = self.lateral4(self.to_y4(y5, c4))
        x3 = self.to_x3(y4, c3)
        maps = [x3]
        if self.to_n2 is not None and self.to_n3 is not None:
            n2 = self.to_n2(x3, c2)
            maps = [n2, self.to_n3(n2, x3)]
        maps.append(self.to_n4(maps[-1], y4))
        if self.to_n5 is not None:
            maps.append(self.to_n5(maps[-1], y5))
        return maps[: len(self.widths)]
