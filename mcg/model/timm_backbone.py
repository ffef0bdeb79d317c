"""Any of timm's feature extractors as the backbone."""

import math
import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.errors import UserError
from mcg.runtime.extras import needs_extra

PREFIX = "timm/"
STRIDES = (4, 8, 16, 32)
# Transformers fix their input size unless told otherwise, and each family has its own word for it.
ANY_SIZE: tuple[dict[str, bool], ...] = (
    {},
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
)


class TimmBackbone(nn.Module):
    """Built with random weights and no download. `load_pretrained` fetches timm's."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self._options = name, _options_for(name)
        self.features = _create(name, **self._options)
        info, settings = self.features.feature_info, self.features.pretrained_cfg
        self.levels = _nearest_levels(info.reduction())
        self.widths: list[int] = [info.channels()[level] for level in self.levels]
        self.channels_last = getattr(self.features, "output_fmt", None) == "NHWC"
        self.register_buffer("mean", torch.tensor(settings["mean"], dtype=torch.float32))
        self.register_buffer("std", torch.tensor(settings["std"], dtype=torch.float32))

    def load_pretrained(self) -> None:
        try:
            trained = _create(self.name, pretrained=True, **self._options)
        except (OSError, RuntimeError) as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"{self.name}: its weights could not be fetched ({reason})") from None
        self.features.load_state_dict(trained.state_dict())

    def forward(self, images: Tensor) -> list[Tensor]:
        """The maps at strides 4 to 32. One that the extractor lacks is resized from its nearest."""
        found = self.features((images - self.mean[:, None, None]) / self.std[:, None, None])
        maps = []
        for level, stride in zip(self.levels, STRIDES, strict=True):
            x = found[level].permute(0, 3, 1, 2) if self.channels_last else found[level]
            shape = images.shape[2] // stride, images.shape[3] // stride
            x = x if x.shape[2:] == shape else F.interpolate(x, shape, mode="bilinear")
            maps.append(x.contiguous(memory_format=torch.channels_last))
        return maps


def _create(name: str, **options: Any) -> Any:
    with needs_extra("timm"):
        import timm

    # Only names in timm's own registry: a weights file must not choose what is fetched or read.
    own = name.removeprefix(PREFIX)
    if not re.fullmatch(rf"{PREFIX}[\w.-]+", name) or not timm.is_model(own):
        raise UserError(f"no backbone {name!r}. Give timm/NAME, such as timm/resnet18.a1_in1k.")
    return timm.create_model(own, features_only=True, **options)


def _options_for(name: str) -> dict[str, Any]:
    """What makes the extractor take any input size, and compute no map beyond the last one used."""
    reasons = []
    for options in ANY_SIZE:
        try:
            with torch.random.fork_rng([]), torch.no_grad():
                trial = _create(name, **options).eval()
                trial(torch.zeros(1, 3, 64, 96))
        except (AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
            reasons.append(str(error).partition("\n")[0])
        else:
            used = max(_nearest_levels(trial.feature_info.reduction())) + 1
            return {**options, "out_indices": tuple(trial.feature_info.out_indices)[:used]}
    raise UserError(f"{name}: cannot be built as a backbone for any input size ({reasons[0]}).")


def _nearest_levels(reductions: list[int]) -> list[int]:
    """For each stride, the deepest of the maps that are nearest to it."""
    deepest_first = range(len(reductions))[::-1]
    return [
        min(deepest_first, key=lambda level: abs(math.log2(reductions[level] / stride)))
        for stride in STRIDES
    ]
