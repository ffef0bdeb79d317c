"""`Reader`'s resizing and padding in tensor operations, for an export that takes any image size."""

import torch
from torch import Tensor

from mcg.images.pixels import GREY
from mcg.infer.tiling.frames import within_copy
from mcg.infer.tiling.tiles import Tiling


def fitted(images: Tensor, tiling: Tiling) -> tuple[Tensor, Tensor]:
    """(B, h, w, 3) uint8 to (B, 3, H, W) from 0 to 1, and the xyxy that this covers, in pixels.

    The resize is two matrix products, as runtimes need not support Resize's antialiasing.
    """
    size = torch.tensor([tiling.size.width, tiling.size.height], dtype=torch.float32)
    sides = torch.stack([torch.scalar_tensor(images.shape[axis]) for axis in (2, 1)])
    (least, most), aspect = tiling.stretched, sides[0] / sides[1]
    fills = ((aspect >= least) & (aspect <= most)) | ((sides[0] == size[0]) & (sides[1] == size[1]))
    padded = sides.maximum(torch.stack([sides[1] * tiling.aspect, sides[0] / tiling.aspect]))
    filled = (size * sides / sides.where(fills, padded)).round().clamp(min=1)
    margin = ((size - filled) / 2).floor()
    across = _filters(images.shape[2], tiling.size.width, margin[0], filled[0], tiling.copies)
    down = _filters(images.shape[1], tiling.size.height, margin[1], filled[1], tiling.copies)
    window = torch.cat([-margin, size - margin]) * (sides / filled).repeat(2)
    planes = images.float().permute(0, 3, 1, 2) - GREY
    return (down @ (planes @ across.T) + GREY) / 255, window


def _filters(inputs: int, outputs: int, margin: Tensor, filled: Tensor, copies: int) -> Tensor:
    """(outputs, inputs). The image takes `filled` rows after `margin` others. Grey is zeros."""
    step, rows = torch.scalar_tensor(inputs) / filled, torch.arange(outputs)[:, None] + 0.5 - margin
    rows = within_copy(rows, filled, copies)
    distance = rows * step - (torch.arange(inputs) + 0.5)
    weights = (1 - distance.abs() / step.clamp(min=1)).relu() * ((rows > 0) & (rows < filled))
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
