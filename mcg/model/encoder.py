"""The one transformer layer on the coarsest map."""

import torch
from torch import Tensor, nn

from mcg import ops
from mcg.model.cascaded_attention import CascadedGroupAttention
from mcg.model.config import ModelConfig
from mcg.model.layers import ConvNorm, SelfAttention, mlp


class GlobalAttention(SelfAttention):
    """RT-DETR's AIFI: attention over the whole map, with a fixed sine code of row and column."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """(B, H, W, C) to the same."""
        _, height, width, channels = x.shape
        frequencies = 1e4 ** -(torch.arange(channels // 4, device=x.device) / (channels // 4))
        cells = torch.arange(height * width, device=x.device)[:, None]
        row, column = cells // width * frequencies, cells % width * frequencies
        position = torch.cat([row.sin(), row.cos(), column.sin(), column.cos()], 1)
        return super().forward(x.flatten(1, 2), position.to(x.dtype)).reshape(x.shape)


class Encoder(nn.Module):
    def __init__(self, inputs: int, config: ModelConfig) -> None:
        super().__init__()
        width, cascaded = config.width, config.cascaded_attention
        self.project = ConvNorm(inputs, width)
        self.attention = CascadedGroupAttention(width) if cascaded else GlobalAttention(width)
        self.feed_forward = mlp(width, config.encoder_hidden, width, activation=nn.GELU)
        self.norms = nn.ModuleList(
            nn.LayerNorm(width, 1e-6 if cascaded else 1e-5) for _ in range(2)
        )

    def forward(self, c5: Tensor) -> Tensor:
        x = self.project(c5).permute(0, 2, 3, 1)
        x = ops.add_layer_norm(x, self.attention(x), self.norms[0])
        x = ops.add_layer_norm(x, self.feed_forward(x), self.norms[1])
        return x.permute(0, 3, 1, 2)
