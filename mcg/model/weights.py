"""The weights file: a model with everything that is needed to use it."""

from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import torch

from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.images.pixel_rule import AS_IT_IS, PixelRule
from mcg.model.config import ModelConfig
from mcg.model.hub import MODEL, locate
from mcg.model.resizing import resized
from mcg.model.rtdetr import RTDETR
from mcg.model.transformers_checkpoint import is_checkpoint, read_checkpoint
from mcg.runtime.tensor_file import TensorFormat

FORMAT = TensorFormat("weights", version=1)
BEST, LAST = "best.safetensors", "last.safetensors"
_SIDES = "longest_side", "usual_side", "common_side"


@dataclass(frozen=True)
class Card:
    """What it takes to use a model, whether from its weights or from an export."""

    size: Size
    class_names: tuple[str, ...]
    class_ids: tuple[int, ...]  # as the training data numbered them
    threshold: float = 0.5  # the score of best F1 in validation
    longest_side: int | None = None  # of the original training images
    native: bool = False  # trained on crops at the images' own resolution
    usual_side: int | None = None  # the median of the training images' longer sides
    common_side: int | None = None  # their 95th percentile
    # The least, usual and largest width over height of those images. None if they had any shape.
    aspects: tuple[float, float, float] | None = None
    largest_object: float | None = None  # its longer side, as a fraction of its image's
    nms_iou: float = 1.0  # of two boxes that overlap by more, the weaker is dropped; 1 for none
    metres_per_pixel: float | None = None  # of the training images, if they were cut from rasters
    pixel_rule: PixelRule = AS_IT_IS  # for 16-bit, floating-point and multi-band images
    class_map: tuple[tuple[str, str], ...] = ()  # the pairs of training's --classes
    # The encoded fingerprints of what it and its ancestors trained on. None if that is not known.
    trained_on: str | None = field(default=None, repr=False)
    held_out: str | None = field(default=None, repr=False)  # and of what they validated on
    trained_size: Size | None = None  # the input size of training, if that is not `size`

    def at(self, size: Size) -> Self:
        """For another input size. A larger one holds longer images at the scale of training."""
        growth = max(1, max(size.height, size.width) / max(self.size.height, self.size.width))
        sides = {name: getattr(self, name) for name in _SIDES}
        changes = {name: side and round(side * growth) for name, side in sides.items()}
        if self.aspects:  # frames of the new input's own shape fill it too
            wider = size.width * self.size.height / (size.height * self.size.width)
            least, usual, most = self.aspects
            changes["aspects"] = least * min(1, wider), usual * wider, most * max(1, wider)
        trained = self.trained_size or self.size
        return replace(
            self, size=size, trained_size=None if trained == size else trained, **changes
        )

    def header(self) -> dict[str, Any]:
        values = {one.name: getattr(self, one.name) for one in fields(Card)}
        values["trained_size"] = self.trained_size and asdict(self.trained_size)
        return values | {"size": asdict(self.size), "pixel_rule": asdict(self.pixel_rule)}

    @classmethod
    def from_header(cls, header: dict[str, Any], **rest: Any) -> Self:
        values = {one.name: header[one.name] for one in fields(Card) if one.name in header}
        values |= {name: tuple(header[name]) for name in ("class_names", "class_ids")}
        values |= {
            name: Size(**header[name]) for name in ("size", "trained_size") if header.get(name)
        }
        values["pixel_rule"] = PixelRule.from_json(header.get("pixel_rule"))
        values["class_map"] = tuple(map(tuple, header.get("class_map", ())))
        if values.get("aspects"):
            values["aspects"] = tuple(values["aspects"])
        return cls(**_before_0_3(values["size"]) | values, **rest)


def _before_0_3(size: Size) -> dict[str, Any]:
    """What those cards lack. A square input says nothing of the images, and most are landscape."""
    aspect = size.width / size.height
    least, most = (min(aspect, 1), 2.0) if aspect <= 1 else (1.0, max(aspect, 2))
    aspects = least, 1.5 if aspect == 1 else aspect, most
    return {"aspects": aspects, "largest_object": 0.5, "nms_iou": 0.7}


@dataclass(frozen=True)
class _Model:
    model: RTDETR


@dataclass(frozen=True)
class Weights(Card, _Model):
    """The model, followed by the fields of its card."""

    def network(self) -> torch.nn.Module:
        """The model as it runs at `size`, which `at` may have changed."""
        return resized(self.model, self.trained_size or self.size, self.size)

    def save(self, path: Path) -> None:
        header = {"model": asdict(self.model.config), **self.header()}
        FORMAT.write(path, self.model.state_dict(), header)

    @staticmethod
    def load(path: Path | str) -> "Weights":
        """Read a weights file, a run's best weights, a transformers RT-DETR or a Hub name."""
        state, config, card = read_weights(path)
        with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
            model = RTDETR(config).eval()
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:300]
            raise UserError(f"{path}: its tensors do not fit its model ({reason}).") from None
        return Weights.from_header(card.header(), model=model)


def read_weights(
    source: Path | str, exact: bool = True
) -> tuple[dict[str, torch.Tensor], ModelConfig, Card]:
    """Without `exact`, this also reads checkpoints that our model can only start from."""
    path = locate(source)
    if is_checkpoint(path):
        state, header = read_checkpoint(path, exact)
    else:
        state, header = FORMAT.read(find_weights(path))
    config = ModelConfig(**header["model"] | {"depths": tuple(header["model"]["depths"])})
    return state, config, Card.from_header(header)


def find_weights(path: Path) -> Path:
    for candidate in (path, path / BEST, path / LAST, path / MODEL):
        if candidate.is_file():
            return candidate
    raise UserError(f"{path}: no weights here. Name a run folder or a .safetensors file from one.")
