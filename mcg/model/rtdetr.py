"""The whole network."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mcg.geometry.size import STRIDE
from mcg.model.backbone import Backbone
from mcg.model.config import ModelConfig, as_variant, variant
from mcg.model.decoder import Decoder, NoisyQueries
from mcg.model.encoder import Encoder
from mcg.model.heads import Predictions
from mcg.model.neck import Neck
from mcg.model.timm_backbone import TimmBackbone


class RTDETR(nn.Module):
    """`unread_step` adds the stride-32 step that the paper counts and the P3 head never reads."""

    def __init__(self, config: ModelConfig, unread_step: bool = False) -> None:
        super().__init__()
        self.config = config
        self.backbone = _backbone(config)
        self.encoder = Encoder(self.backbone.widths[-1], config)
        self.neck = Neck(self.backbone.widths, config, unread_step)
        self.decoder = Decoder(self.neck.widths, config)
        foreign = set(self.backbone.modules()) if config.backbone else set()
        for module in set(self.modules()) - foreign:
            # A block that chose another epsilon keeps it.
            if isinstance(module, nn.BatchNorm2d) and module.eps == ModelConfig.norm_eps:
                module.eps = config.norm_eps
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, noisy: NoisyQueries | None = None) -> Predictions:
        """images: (B, 3, H, W), RGB in 0..1."""
        if images.shape[2] % STRIDE or images.shape[3] % STRIDE:
            raise ValueError(f"{STRIDE} must divide both sides, not {tuple(images.shape[2:])}")
        c2, c3, c4, c5 = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return self.decoder(self.neck(c2, c3, c4, self.encoder(c5)), noisy)


def _backbone(config: ModelConfig) -> Backbone | TimmBackbone:
    """A backbone returns the maps at strides 4 to 32, and has their channel counts as `widths`."""
    return TimmBackbone(config.backbone) if config.backbone else Backbone(config)


def describe(model: RTDETR) -> str:
    name, changes = as_variant(model.config)
    differences = "".join(f", {key} {value}" for key, value in changes.items())
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return (
        f"{name}{differences}: {parameters / 1e6:.2f} M parameters, {model.config.queries} queries"
    )


def build_model(name: str = "mcg", **changes: Any) -> RTDETR:
    """A variant with random weights. `changes` are fields of `ModelConfig`, such as `classes`."""
    return RTDETR(replace(variant(name), **changes))
