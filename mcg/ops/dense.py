"""Dense products, through the fastest library that each device has for them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.ops.native import has_kernel, to_nchw

# Below this many multiply-adds, a convolution's set-up costs more than it saves.
_SMALL = 2**23


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. On the CPU it runs as a 1×1 convolution, which oneDNN serves: the MKL behind
    `F.linear` runs at half the speed on AMD processors.
    """
    outputs, inputs = weight.shape
    float_cpu = rows.device.type == "cpu" and rows.dtype == torch.float32 and has_kernel(rows)
    if not float_cpu or rows.numel() * outputs < _SMALL:
        return F.linear(rows, weight, bias)
    matrix = rows.reshape(-1, rows.shape[-1])
    if 2 * matrix.shape[0] <= min(inputs, outputs):
        # oneDNN lays its kernel out anew at every call, so the much smaller side plays that part.
        product = _convolve(weight, matrix, None).T.contiguous()
        product = product if bias is None else product + bias.to(product.dtype)
    else:
        product = _convolve(matrix, weight, bias)
    return product.reshape(*rows.shape[:-1], outputs)


def _convolve(pixels: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    image = pixels.reshape(1, -1, 1, pixels.shape[1])
    kernel = filters.reshape(-1, 1, 1, filters.shape[1])
    # A dilation changes nothing at this size, but without one a lone thread is handed to MKL.
    product = F.conv2d(to_nchw(image), to_nchw(kernel), bias, dilation=(1, 2))
    return product.permute(0, 2, 3, 1).reshape(-1, filters.shape[0])
