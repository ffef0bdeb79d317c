"""Reads an RT-DETR or RT-DETRv2 that transformers saved, as if it were one of our weights files."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.model.config import ModelConfig
from mcg.model.hub import CONFIG, MODEL, PROCESSOR
from mcg.model.transformers_names import from_transformers

Settings = dict[str, Any]

NORM_EPS = 1e-5
# What our layers have built in. These are transformers' defaults too, which a file may leave out.
_FIXED: Settings = {
    "activation_function": "silu",
    "batch_norm_eps": NORM_EPS,
    "decoder_activation_function": "relu",
    "decoder_attention_heads": 8,
    "decoder_method": "default",
    "decoder_n_levels": 3,
    "decoder_n_points": 4,
    "decoder_offset_scale": 0.5,
    "encode_proj_layers": [2],
    "encoder_activation_function": "gelu",
    "encoder_attention_heads": 8,
    "encoder_layers": 1,
    "feat_strides": [8, 16, 32],
    "layer_norm_eps": 1e-5,
    "learn_initial_query": False,
    "normalize_before": False,
    "num_feature_levels": 3,
    "positional_encoding_temperature": 10000,
    "use_focal_loss": True,
    "with_box_refine": True,
}
_FIXED_IN_BACKBONE: Settings = {
    "downsample_in_bottleneck": False,
    "downsample_in_first_stage": False,
    "hidden_act": "relu",
    "model_type": "rt_detr_resnet",
    "num_channels": 3,
}
_FIXED_IN_PROCESSOR: Settings = {
    "do_normalize": False,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
}


def is_checkpoint(path: Path) -> bool:
    """Whether `path` is a checkpoint's folder, or the tensors in one."""
    folder = path.parent if path.name == MODEL else path
    return (folder / CONFIG).is_file() and (folder / MODEL).is_file()


def read_checkpoint(path: Path, exact: bool) -> tuple[dict[str, Tensor], Settings]:
    """Its tensors under our names, and a header like that of our files.

    With `exact`, a checkpoint is refused if our model would not give its boxes.
    """
    folder = path if path.is_dir() else path.parent
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if config.get("model_type") not in ("rt_detr", "rt_detr_v2"):
            raise UserError(f"{folder}: a {config.get('model_type')} model, not an RT-DETR.")
        file, backbone = folder / PROCESSOR, config.get("backbone_config") or {}
        processor = json.loads(file.read_bytes()) if file.exists() else {}
        if exact:
            _refuse_others(folder / CONFIG, config, _FIXED)
            _refuse_others(folder / CONFIG, backbone, _FIXED_IN_BACKBONE)
            _refuse_others(file, processor, _FIXED_IN_PROCESSOR)
        state = from_transformers(load_file(folder / MODEL))
        classes = len(state["decoder.selection.heads.classify.bias"])
        labels, size = config.get("id2label") or {}, _input_size(processor)
        return state, {
            "model": asdict(_model_config(config, backbone, classes)),
            "size": asdict(size),
            "class_names": [labels.get(str(i), f"LABEL_{i}") for i in range(classes)],
            "class_ids": list(range(classes)),
            # The training images' sizes are not recorded. COCO's are about the input's.
            "longest_side": max(size.height, size.width),
            "usual_side": max(size.height, size.width),
            "aspects": (size.width / size.height,) * 3 if processor.get("do_pad") else None,
            "largest_object": None,
            "nms_iou": 1.0,
        }
    except (
        ValueError,
        AttributeError,
        KeyError,
        TypeError,
        RecursionError,
        SafetensorError,
    ) as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"{folder}: cannot be read as an RT-DETR detector ({reason}).") from None


def _refuse_others(file: Path, settings: Settings, fixed: Settings) -> None:
    for name, value in fixed.items():
        if settings.get(name, value) != value:
            raise UserError(
                f"{file}: {name} is {settings[name]!r}, and mcg runs only {value!r}. "
                "`mcg train --init` can still start from these weights."
            )


def _model_config(config: Settings, backbone: Settings, classes: int) -> ModelConfig:
    """Widths that equal our defaults are left unset, so that official shapes equal our variants."""
    bottleneck = backbone.get("layer_type", "bottleneck") == "bottleneck"
    width = config.get("encoder_hidden_dim", 256)

    def unless(usual: float, name: str, default: float) -> Any:
        return None if (value := config.get(name, default)) == usual else value

    read = ModelConfig(
        classes=classes,
        queries=config.get("num_queries", 300),
        depths=tuple(backbone.get("depths", (3, 4, 6, 3))),
        bottleneck=bottleneck,
        backbone_width=backbone.get("embedding_size", 64),
        width=width,
        decoder_layers=config.get("decoder_layers", 6),
        norm_eps=NORM_EPS,
        encoder_feed_forward=unless(4 * width, "encoder_ffn_dim", 1024),
        decoder_feed_forward=unless(4 * width, "decoder_ffn_dim", 1024),
        query_width=unless(width, "d_model", 256),
        neck_expansion=unless(1 if bottleneck else 0.5, "hidden_expansion", 1),
    )
    return read.changed({})  # which checks each value


def _input_size(processor: Settings) -> Size:
    size = processor.get("size") or {}
    sides = (size.get(side) or size.get(f"max_{side}") or 640 for side in ("height", "width"))
    return Size.parse("x".join(map(str, sides)))
