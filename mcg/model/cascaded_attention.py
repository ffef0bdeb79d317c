"""Cascaded group attention (CGAM), in 7×7 windows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg import ops
from mcg.model.layers import ConvNorm
from mcg.ops.windows import WINDOW

HEADS = 4


class CascadeHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        key = width // 4
        self.key = key
        self.project = ConvNorm(width, 2 * key + width)  # queries, keys and values
        self.mix_query = ConvNorm(key, key, 5, groups=key)
        self.bias = nn.Parameter(torch.zeros(WINDOW**2))  # by row and column distance

    def forward(self, windows: Tensor) -> Tensor:
        projected = self.project(windows)
        return ops.window_attention(projected, self.mix_query(projected[:, : self.key]), self.bias)


def to_windows(x: Tensor) -> Tensor:
    """(B, H, W, C) to (windows, 7, 7, C). Zeros pad the last ones, and are not masked."""
    batch, height, width, channels = x.shape
    rows, columns = -(-height // WINDOW), -(-width // WINDOW)
    x = F.pad(x, (0, 0, 0, columns * WINDOW - width, 0, rows * WINDOW - height))
    x = x.reshape(batch, rows, WINDOW, columns, WINDOW, channels).transpose(2, 3)
    return x.reshape(-1, WINDOW, WINDOW, channels)


def from_windows(windows: Tensor, shape: torch.Size) -> Tensor:
    batch, height, width, channels = shape
    rows, columns = -(-height // WINDOW), -(-width // WINDOW)
    x = windows.reshape(batch, rows, columns, WINDOW, WINDOW, channels).transpose(2, 3)
    return x.reshape(batch, rows * WINDOW, columns * WINDOW, channels)[:, :height, :width]


class CascadedGroupAttention(nn.Module):
    """Each head reads its own slice of the channels plus the head before's output."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(CascadeHead(width // HEADS) for _ in range(HEADS))
        self.output = ConvNorm(width, width)
        nn.init.zeros_(self.output.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) to the same."""
        outputs: list[Tensor] = []
        for head, part in zip(self.heads, to_windows(x).chunk(HEADS, 3), strict=True):
            part = part.permute(0, 3, 1, 2)
            outputs.append(head(outputs[-1] + part if outputs else part))
        windows = self.output(torch.cat(outputs, 1).relu())
        return from_windows(windows.permute(0, 2, 3, 1), x.shape)
