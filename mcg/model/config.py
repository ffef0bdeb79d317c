"""Every variant of the network as one typed config. Imports no torch."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from pydantic import ConfigDict, PositiveFloat, PositiveInt, TypeAdapter, with_config

from mcg.errors import UserError
from mcg.geometry.size import Size


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class ModelConfig:
    """The defaults give plain RT-DETR-r18."""

    classes: PositiveInt = 10
    queries: PositiveInt = 300
    depths: tuple[PositiveInt, ...] = (2, 2, 2, 2)  # blocks in each backbone stage
    bottleneck: bool = False
    backbone_width: PositiveInt = 64  # of the first stage
    width: PositiveInt = 256  # of the encoder and neck
    decoder_layers: PositiveInt = 3
    head: Literal["original", "p2", "p3"] = "original"
    dual_conv: bool = False
    deformable_conv: bool = False  # in the last stage
    context_guided: bool = False
    context_dilation: PositiveInt = 2
    cascaded_attention: bool = False
    norm_eps: PositiveFloat = 1e-3  # of the batch norms, except in a timm backbone
    backbone: str | None = None  # timm/NAME, in place of our ResNet
    # Some RT-DETR checkpoints, such as r101, set these. By default they follow `width`.
    encoder_feed_forward: PositiveInt | None = None
    decoder_feed_forward: PositiveInt | None = None
    query_width: PositiveInt | None = None
    neck_expansion: PositiveFloat | None = None

    @property
    def decoder_strides(self) -> tuple[int, ...]:
        return {"original": (8, 16, 32), "p2": (4, 8, 16, 32), "p3": (4, 8, 16)}[self.head]

    @property
    def decoder_width(self) -> int:
        return self.query_width or (self.width // 2 if self.head == "p2" else self.width)

    @property
    def encoder_hidden(self) -> int:
        return self.encoder_feed_forward or 4 * self.width

    @property
    def decoder_hidden(self) -> int:
        return self.decoder_feed_forward or 4 * self.width

    @property
    def neck_fraction(self) -> float:
        """The inner width of the neck's blocks, as a fraction of their output's."""
        return self.neck_expansion or (1 if self.bottleneck else 0.5)

    def changed(self, changes: dict[str, Any]) -> "ModelConfig":
        """A checked copy, with a recipe's changes."""
        if "classes" in changes:
            raise UserError("classes: a model takes its classes from the data. See --classes.")
        config = TypeAdapter(ModelConfig).validate_python(asdict(self) | changes)
        if len(config.depths) != 4:
            raise UserError(f"depths = {list(config.depths)}: give one for each of the 4 stages.")
        for name, step in ("backbone_width", 4), ("width", 16), ("decoder_width", 8):
            if (value := getattr(config, name)) % step:
                raise UserError(f"{name} = {value}: give a multiple of {step}.")
        return config

    def with_our_neck(self) -> "ModelConfig":
        """The same backbone and encoder under MCG-RTDETR's neck and heads."""
        return replace(self, context_guided=True, head="p3")

    def queries_at(self, size: Size) -> int:
        """A tiny input can have fewer tokens than the model has queries."""
        tokens = sum(size.height * size.width // stride**2 for stride in self.decoder_strides)
        return min(self.queries, tokens)


def _ablation(name: str) -> ModelConfig:
    parts = name.split("-")
    return ModelConfig(
        dual_conv="dualconv" in parts,
        deformable_conv="deconv" in parts,
        context_guided="cgd" in parts,
        cascaded_attention="cgam" in parts,
        head="p2" if "p2" in parts else "p3" if "p3" in parts else "original",
    )


# In the order of the paper's tables. The last is its final model.
ABLATIONS = (
    "r18",
    "dualconv",
    "dualconv-cgd",
    "dualconv-p2",
    "dualconv-cgd-p2",
    "dualconv-cgd-p3",
    "dualconv-deconv-cgd-p2",
    "dualconv-deconv-cgd-p2-cgam",
    "dualconv-deconv-cgd-p3",
    "dualconv-deconv-cgd-p3-cgam",
)
_FINAL = _ablation(ABLATIONS[-1])
_PLAIN = {
    "r18": ModelConfig(),
    "r34": ModelConfig(depths=(3, 4, 6, 3), decoder_layers=4),
    "r50": ModelConfig(depths=(3, 4, 6, 3), bottleneck=True, decoder_layers=6),
}
VARIANTS = {
    "mcg": _FINAL,
    "mcg-nano": replace(_FINAL, backbone_width=16, width=64, queries=60),
    **{f"mcg-{name}": plain.with_our_neck() for name, plain in _PLAIN.items()},
    **_PLAIN,
    **{name: _ablation(name) for name in ABLATIONS},
}


def as_variant(config: ModelConfig) -> tuple[str, dict[str, Any]]:
    """The nearest variant, and the fields that differ from it, bar the classes and queries."""

    def changes(name: str) -> dict[str, Any]:
        usual = asdict(VARIANTS[name]) | {"classes": config.classes, "queries": config.queries}
        return {key: value for key, value in asdict(config).items() if value != usual[key]}

    nearest = min(VARIANTS, key=lambda name: len(changes(name)))
    return nearest, changes(nearest)


def variant(name: str) -> ModelConfig:
    if name not in VARIANTS:
        raise UserError(f"no model {name!r}. Choose from: {', '.join(VARIANTS)}.")
    return VARIANTS[name]
