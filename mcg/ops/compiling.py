"""What only torch.compile needs. Importing this imports the compiler."""

import torch

from mcg.ops import native


@torch.compiler.assume_constant_result
def constant_cuda_ready(device: int) -> bool:
    return native.cuda_ready(device)
