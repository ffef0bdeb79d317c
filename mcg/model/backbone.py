"""ResNet-D, whose blocks may end in DualConv or a deformable convolution."""

from torch import Tensor, nn

from mcg import ops
from mcg.model.config import ModelConfig
from mcg.model.layers import ConvNorm, batch_norm


class DualConv(nn.Module):
    """A 3×3 convolution in four groups plus a full 1×1 convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.grouped = nn.Conv2d(width, width, 3, padding=1, groups=4, bias=False)
        self.pointwise = nn.Conv2d(width, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.grouped(x) + self.pointwise(x)


class DeformableConv(nn.Module):
    """DCNv2: a 3×3 convolution that predicts where each tap samples and how much it counts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sampler = nn.Conv2d(width, 27, 3, padding=1)
        self.conv = nn.Conv2d(width, width, 3, padding=1)  # holds the weights; never called
        self.norm = batch_norm(width)
        for parameter in self.sampler.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.sampler(x).split([18, 9], 1)
        weight, bias = self.conv.weight, self.conv.bias
        x = ops.deform_conv2d(x, offset, weight, bias, padding=1, mask=mask.sigmoid())
        return ops.batch_norm(x, self.norm)


class MaxPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return ops.max_pool(x)


class Block(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu_()


def _body(config: ModelConfig, stage: int, inputs: int, width: int, stride: int) -> list[nn.Module]:
    if config.bottleneck:
        return [
            ConvNorm(inputs, width, activation="relu"),
            ConvNorm(width, width, 3, stride, "relu"),
            ConvNorm(width, 4 * width),
        ]
    first = ConvNorm(inputs, width, 3, stride, "relu")
    if config.deformable_conv and stage == 3:
        return [first, DeformableConv(width)]
    return [first, DualConv(width) if config.dual_conv else ConvNorm(width, width, 3)]


class Backbone(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        inputs = config.backbone_width
        self.stem = nn.Sequential(
            ConvNorm(3, inputs // 2, 3, 2, "relu"),
            ConvNorm(inputs // 2, inputs // 2, 3, 1, "relu"),
            ConvNorm(inputs // 2, inputs, 3, 1, "relu"),
            MaxPool(),
        )
        self.stages = nn.ModuleList()
        self.widths: list[int] = []
        for stage, depth in enumerate(config.depths):
            width = config.backbone_width * 2**stage
            outputs = 4 * width if config.bottleneck else width
            pool: list[nn.Module] = [nn.AvgPool2d(2)] if stage else []
            opening = _body(config, stage, inputs, width, stride=2 if stage else 1)
            blocks = [Block(opening, [*pool, ConvNorm(inputs, outputs)])]
            blocks += [Block(_body(config, stage, outputs, width, 1), []) for _ in range(1, depth)]
            self.stages.append(nn.Sequential(*blocks))
            self.widths.append(inputs := outputs)

    def forward(self, images: Tensor) -> list[Tensor]:
        """The maps C2 to C5, at strides 4 to 32."""
        x = self.stem(images)
        return [x := stage(x) for stage in self.stages]
