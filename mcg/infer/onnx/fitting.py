"""`Reader`'s resizing and padding in tensor operations, for an export that takes any image size."""

import torch
from torch import Tensor

from mcg.images.pixels import GREY
from mcg.infer.tiling.tiles import Tiling


def fitted(images: Tensor, tiling: Tiling) -> tuple[Tensor, Tensor]:
    """(B, h, w, 3) uint8 to (B, 3, H, W) from 0 to 1, and the width and height that this covers.

    The resize is two matrix products, as runtimes need not support Resize's antialiasing.
    """
    size = torch.tensor([tiling.size.width, tiling.size.height], dtype=torch.float32)
    sides = torch.stack([torch.scalar_tensor(images.shape[axis]) for axis in (2, 1)])
    (least, most), aspect = tiling.stretched, sides[0] / sides[1]
    fills = ((aspect >= least) & (aspect <= most)) | ((sides[0] == size[0]) & (sides[1] == size[1]))
    padded = sides.maximum(torch.stack([sides[1] * tiling.aspect, sides[0] / tiling.aspect]))
    filled = (size * sides / sides.where(fills, padded)).round().clamp(min=1)
    across = _filters(images.shape[2], tiling.size.width, filled[0])
    down = _filters(images.shape[1], tiling.size.height, filled[1])
    planes = images.float().permute(0, 3, 1, 2) - GREY
    return (down @ (planes @ across.T) + GREY) / 255, sides * size / filled


def _filters(inputs: int, outputs: int, filled: Tensor) -> Tensor:
    """(outputs, inputs). The rows from `filled` on are zeros."""
    step, rows = torch.scalar_tensor(inputs) / filled, torch.arange(outputs)[:, None] + 0.5
    distance = rows * step - (torch.arange(inputs) + 0.5)
    weights = (1 - distance.abs() / step.clamp(min=1)).relu() * (rows < filled)
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
