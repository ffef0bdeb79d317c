"""A trained model at another input size.

The network states boxes as fractions of its input, but judges them from pixels. At twice the size,
a car of 20 px would get a box of 40. So the copy keeps its boxes' sides as fractions of the size
that it was trained at, and converts them wherever they meet the input.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn

from mcg.geometry.size import Size
from mcg.model.decoder import DeformableAttention
from mcg.model.heads import Heads, Predictions
from mcg.model.rtdetr import RTDETR


@torch.no_grad()
def resized(model: RTDETR, trained: Size, size: Size) -> nn.Module:
    """A module that is called as the model is, for inference only."""
    if size == trained:
        return model
    model = deepcopy(model)
    xy = model.decoder.box_code.first.bias.new_tensor(
        [trained.width / size.width, trained.height / size.height]
    )
    kept = torch.ones_like(xy)
    for module in model.modules():
        if isinstance(module, Heads):  # moves of the centre; a side's change is a ratio
            _scale_outputs(module.regress[-1], torch.cat([xy, kept]))
        elif isinstance(module, DeformableAttention):
            _scale_outputs(module.offsets, xy.repeat(module.offsets.out_features // 2))
    return Resized(model, torch.cat([kept, xy]))


def _scale_outputs(layer: nn.Module, factors: Tensor) -> None:
    assert isinstance(layer, nn.Linear)
    layer.weight.mul_(factors[:, None])
    layer.bias.mul_(factors)


class Resized(nn.Module):
    factors: Tensor

    def __init__(self, model: RTDETR, factors: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("factors", factors)

    def forward(self, images: Tensor) -> Predictions:
        logits, cxcywh = self.model(images)
        return Predictions(logits, cxcywh * self.factors)
