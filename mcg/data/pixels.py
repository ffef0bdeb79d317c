"""Images as (3, H, W) uint8 tensors, resized the same way in training and prediction."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def resize(pixels: Tensor, height: int, width: int) -> Tensor:
    """Bilinear with antialiasing, so that a small object is never skipped over."""
    if pixels.shape[1:] == (height, width):
        return pixels
    if not pixels.is_cpu:  # only the CPU resizes bytes directly
        return _interpolate(pixels.float(), height, width).round_().to(torch.uint8)
    return _interpolate(pixels, height, width)


def _interpolate(pixels: Tensor, height: int, width: int) -> Tensor:
    batch = pixels[None].contiguous(memory_format=torch.channels_last)
    return F.interpolate(batch, (height, width), mode="bilinear", antialias=True)[0]
