"""The class and box heads, and what they predict.

Inside the network a box is `cxcywh`: centre and size as fractions of the image, always float32.
"""

import math
from typing import NamedTuple

from torch import Tensor, nn

from mcg.model.layers import Linear, mlp

PRIOR = 0.01  # every score starts near this


class Predictions(NamedTuple):
    """In training, both have a leading axis of stages: query selection, then each layer."""

    logits: Tensor  # (B, Q, classes)
    cxcywh: Tensor  # (B, Q, 4)


class Heads(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classify = Linear(width, classes)
        self.regress = mlp(width, width, width, 4)  # a change to the box's logits
        nn.init.constant_(self.classify.bias, math.log(PRIOR / (1 - PRIOR)))
        for parameter in self.regress[-1].parameters():
            nn.init.zeros_(parameter)
