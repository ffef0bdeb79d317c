"""Cascaded group attention (CGAM), in 7×7 windows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.model.layers import ConvNorm

WINDOW = 7
HEADS = 4


class CascadeHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        key = width // 4
        self.widths = [key, key, width]
        self.project = ConvNorm(width, sum(self.widths))
        self.mix_query = ConvNorm(key, key, 5, groups=key)
        self.bias = nn.Parameter(torch.zeros(WINDOW**2))  # by row and column distance

    def forward(self, windows: Tensor, distance: Tensor) -> Tensor:
        query, key, value = self.project(windows).split(self.widths, 1)
        query, key, value = (t.flatten(2).mT for t in (self.mix_query(query), key, value))
        logits = query @ key.mT * self.widths[0] ** -0.5 + self.bias[distance]
        return (logits.softmax(-1) @ value).mT.unflatten(2, (WINDOW, WINDOW))


class CascadedGroupAttention(nn.Module):
    """Each head reads its own slice of the channels plus the head before's output."""

    distance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(CascadeHead(width // HEADS) for _ in range(HEADS))
        self.output = ConvNorm(width, width)
        nn.init.zeros_(self.output.norm.weight)
        cells = torch.cartesian_prod(torch.arange(WINDOW), torch.arange(WINDOW))
        rows, columns = (cells[:, None] - cells).abs().unbind(2)
        self.register_buffer("distance", rows * WINDOW + columns, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) to the same. The zeros that pad the last windows are not masked."""
        batch, height, width, channels = x.shape
        rows, columns = -(-height // WINDOW), -(-width // WINDOW)
        x = F.pad(x, (0, 0, 0, columns * WINDOW - width, 0, rows * WINDOW - height))
        x = x.reshape(batch, rows, WINDOW, columns, WINDOW, channels).transpose(2, 3)
        windows = x.reshape(-1, WINDOW, WINDOW, channels).permute(0, 3, 1, 2)

        outputs: list[Tensor] = []
        for head, part in zip(self.heads, windows.chunk(HEADS, 1), strict=True):
            outputs.append(head(part + outputs[-1] if outputs else part, self.distance))
        windows = self.output(torch.cat(outputs, 1).relu())

        x = windows.permute(0, 2, 3, 1).reshape(batch, rows, columns, WINDOW, WINDOW, channels)
        x = x.transpose(2, 3).reshape(batch, rows * WINDOW, columns * WINDOW, channels)
        return x[:, :height, :width]
