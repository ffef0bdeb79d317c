"""Everything that decides a run's result, bar the data. Imports no torch."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    with_config,
)

from mcg.data.loading.augmentation import PLAIN, Augmentation, Fraction
from mcg.detections.class_map import ClassMap
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.images.pixel_rule import PixelRule
from mcg.loss.config import LossConfig
from mcg.model.config import ModelConfig, variant
from mcg.runtime.documents import read_yaml

LENGTHS = ("epochs", "steps", "minutes")
AUTO = "auto"  # as the model or size: that of `init`, or else mcg at a size that suits the data


class _NotGiven(int):
    """A default that training may replace, unlike the same number from the user."""


_DEFAULT_BATCH = _NotGiven(16)
_ClassPairs = Annotated[
    tuple[tuple[str, str], ...], BeforeValidator(lambda v: ClassMap.parse(v).pairs if v else ())
]
_Bands = Annotated[tuple[int, ...] | None, BeforeValidator(lambda v: PixelRule.of_bands(v).bands)]


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True))
@dataclass(frozen=True)
class Recipe:
    """The defaults are the recipe `fast`. Exactly one of the three lengths is set."""

    model: str = AUTO
    backbone: str | None = None  # timm/NAME, in place of the model's own
    architecture: dict[str, Any] = field(default_factory=dict)  # changed fields of ModelConfig
    size: str = AUTO
    queries: PositiveInt | None = None  # in place of the model's own count
    init: str | None = None  # weights to start from
    freeze: tuple[str, ...] = ()  # parts of the model that keep their first weights
    classes: _ClassPairs = ()  # old and new names, from any form that `--classes` takes
    bands: _Bands = None  # of multi-band images, counted from 1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    batch: PositiveInt = _DEFAULT_BATCH  # over all ranks; by default it grows with their number

    epochs: PositiveFloat | None = 300
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    patience: PositiveFloat | None = None  # epochs without a better AP, after which the run ends

    optimizer: Literal["muon", "adamw"] = "muon"
    rate: PositiveFloat = (
        2e-3  # the learning rate at `rate_batch`; it follows the batch's square root
    )
    rate_batch: PositiveInt = 16
    weight_decay: NonNegativeFloat = 0.05
    clip: PositiveFloat = 0.1  # on the gradient's norm
    warmup: Fraction = 0.08  # of the run, but at most `warmup_steps`
    warmup_steps: PositiveInt = 500
    decay: Fraction = 0.4  # the end of the run, over which the learning rate falls linearly
    average: Fraction = 0.05  # the EMA of the weights spans this much of the steps so far
    precision: Literal["mixed", "float32"] = "mixed"

    denoising: PositiveInt = 100  # positive queries an image; there are as many negative ones
    label_noise: Fraction = 0.25
    suppress: bool = True  # validation chooses the overlap at which duplicates are suppressed
    loss: LossConfig = field(default_factory=LossConfig)
    augmentation: Augmentation = field(default_factory=Augmentation)

    def model_config_for(self, classes: int) -> ModelConfig:
        config = variant("mcg" if self.model == AUTO else self.model).changed(self.architecture)
        config = replace(config, backbone=self.backbone or config.backbone)
        return replace(config, classes=classes, queries=self.queries or config.queries)

    @property
    def batch_given(self) -> bool:
        return not isinstance(self.batch, _NotGiven)

    @property
    def input_size(self) -> Size:
        return Size.parse(640 if self.size == AUTO else self.size)

    @property
    def useful_side(self) -> int | None:
        """A training image's short side beyond which it only takes longer to decode."""
        if self.augmentation.native:
            return None
        zoomed = max(self.input_size.height, self.input_size.width) * self.augmentation.zoom[1]
        return max(1536, math.ceil(zoomed))  # smaller images are not worth encoding again

    @property
    def scored_at(self) -> str:
        """What a score must name: a model that trains on native crops is validated on tiles."""
        return f"{self.size}, in tiles" if self.augmentation.native else self.size

    def total_steps(self, images: int) -> int | None:
        """None if the clock ends the run."""
        return math.ceil(self.epochs * images / self.batch) if self.epochs else self.steps

    def rate_at(self, step: int, progress: float) -> float:
        """`progress` is the fraction of the run that lies before this step."""
        rising = max((step + 1) / self.warmup_steps, progress / self.warmup) if self.warmup else 1
        falling = (1 - progress) / self.decay if self.decay else 1
        return self.rate * math.sqrt(self.batch / self.rate_batch) * min(1, rising, falling)

    def ema_weight_at(self, step: int) -> float:
        """The newest weights' fraction of the EMA."""
        return 1 / (1 + min(self.average * step, 10_000))

    def changed(self, changes: dict[str, Any], source: str = "the options") -> "Recipe":
        """A checked copy. `source` says in messages where the changes come from."""
        values = asdict(self)
        if any(changes.get(length) is not None for length in LENGTHS):
            values |= dict.fromkeys(LENGTHS)
        values = _merged(values, _with_architecture(changes))
        try:
            recipe = TypeAdapter(Recipe).validate_python(values)
            recipe.model_config_for(1)
        except ValidationError as error:
            first = error.errors()[0]
            name = ".".join(map(str, first["loc"]))
            why = "no such setting" if "unexpected" in first["type"] else first["msg"].lower()
            raise UserError(f"{source}: {name} = {first['input']!r}: {why}.") from None
        if sum(getattr(recipe, length) is not None for length in LENGTHS) != 1:
            raise UserError(f"{source}: give one of epochs, steps and minutes.")
        if "batch" not in changes:  # validation has made it a plain int
            recipe = replace(recipe, batch=self.batch)
        return recipe if recipe.size == AUTO else replace(recipe, size=str(recipe.input_size))


def _with_architecture(changes: dict[str, Any]) -> dict[str, Any]:
    """The model's fields may also stand beside the recipe's own."""
    names = {one.name for one in fields(ModelConfig)} - {one.name for one in fields(Recipe)}
    loose = {name: value for name, value in changes.items() if name in names}
    rest = {name: value for name, value in changes.items() if name not in names}
    return _merged({"architecture": loose}, rest)


def _merged(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return values | {
        key: _merged(values[key], value)
        if isinstance(value, dict) and isinstance(values.get(key), dict)
        else value
        for key, value in changes.items()
    }


RECIPES = {
    "fast": Recipe(),
    "paper": Recipe(
        batch=4,
        optimizer="adamw",
        rate=1e-4,
        rate_batch=4,
        weight_decay=1e-4,
        warmup_steps=2000,
        size="640",
        suppress=False,
        loss=LossConfig(skip_ignored=False),
        augmentation=PLAIN,
    ),
}


def load_recipe(name: str | Path = "fast", **changes: Any) -> Recipe:
    """A named recipe or a YAML file, then those of `changes` that are not None."""
    recipe = RECIPES.get(str(name)) or _read(Path(name))
    return recipe.changed({key: value for key, value in changes.items() if value is not None})


def _read(path: Path) -> Recipe:
    if not path.is_file():
        raise UserError(f"{path}: no such recipe. Name {', '.join(RECIPES)} or a YAML file.")
    settings = read_yaml(path, typed=True)
    if not isinstance(settings, dict):
        raise UserError(f"{path}: expected lines such as `batch: 32`.")
    base = str(settings.pop("base", "fast"))
    if base not in RECIPES:
        raise UserError(f"{path}: base = {base!r}: choose from {', '.join(RECIPES)}.")
    return RECIPES[base].changed(settings, str(path))
