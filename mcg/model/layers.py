"""Small layers that several parts of the network use."""

from itertools import pairwise

from torch import Tensor, nn

from mcg import ops
from mcg.ops.dense import attention, linear
from mcg.ops.norm.passes import Activation


def batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class ConvNorm(nn.Module):
    """A bias-free convolution with "same" padding, batch norm and an optional activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        activation: Activation = None,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False
        )
        self.norm = batch_norm(outputs)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return ops.batch_norm(self.conv(x), self.norm, self.activation)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers through `widths`, with an activation between each two."""
    layers = [layer for pair in pairwise(widths) for layer in (Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def xavier(layer: nn.Linear) -> None:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)


class SelfAttention(nn.Module):
    """Multi-head attention whose queries and keys carry a position code."""

    def __init__(self, width: int, heads: int = 8) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (Linear(width, width) for _ in range(4))
        for layer in (self.query, self.key, self.value, self.output):
            xavier(layer)

    def forward(self, x: Tensor, position: Tensor, visible: Tensor | None = None) -> Tensor:
        """x: (B, N, width). visible: (B, N, N), true where a row may attend to a column."""
        placed = x + position
        query, key, value = (
            tensor.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for tensor in (self.query(placed), self.key(placed), self.value(x))
        )
        mask = None if visible is None else visible[:, None]
        attended = attention(query, key, value, mask)
        return self.output(attended.transpose(1, 2).flatten(2))
