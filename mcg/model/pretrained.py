"""Starting from earlier weights: one of our runs, or an RT-DETR saved by transformers."""

import re
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mcg.detections.classes import match_names
from mcg.errors import UserError
from mcg.model.config import ModelConfig
from mcg.model.decoder import HEADS
from mcg.model.rtdetr import RTDETR
from mcg.model.timm_backbone import TimmBackbone
from mcg.model.weights import read_weights

State = dict[str, Tensor]

LEAST_FITTING = 0.1  # of the model's parameters


def start_from(model: RTDETR, source: str, class_names: Sequence[str]) -> str:
    """Load whatever fits, and return a summary that says what did not."""
    state, config, card = read_weights(source, exact=False)
    own = model.state_dict()
    positions = match_names(class_names, card.class_names)
    shared = [(ours, theirs) for ours, theirs in enumerate(positions) if theirs >= 0]

    loaded: State = {}
    for key, tensor in _by_stride(state, config, model.config).items():
        if key in own and ("classify" in key or "label_table" in key):
            if shared and tensor.shape[1:] == own[key].shape[1:]:
                ours, theirs = map(list, zip(*shared, strict=True))
                loaded[key] = own[key].clone()
                loaded[key][ours] = tensor[theirs].to(own[key].dtype)
        elif key in own and tensor.shape == own[key].shape:
            loaded[key] = tensor
    if config.backbone != model.config.backbone:  # names and shapes may agree by chance
        loaded = {key: tensor for key, tensor in loaded.items() if not key.startswith("backbone.")}
    for name, module in model.named_modules():
        foreign = model.config.backbone and name.startswith("backbone.")
        if isinstance(module, nn.BatchNorm2d) and not foreign:
            _adapt_norm(loaded, name, config.norm_eps, module.eps)

    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    taken, total = sum(sizes.get(name, 0) for name in loaded), sum(sizes.values())
    if taken < LEAST_FITTING * total:
        raise UserError(
            f"{source}: only {taken:,} of this model's {total:,} parameters fit. "
            "Leave out --model to take the model of these weights, or leave out --init."
        )
    fresh = [name for name in sizes if name not in loaded]
    if isinstance(model.backbone, TimmBackbone) and config.backbone != model.config.backbone:
        model.backbone.load_pretrained()
        fresh = [name for name in fresh if not name.startswith("backbone.")]
    if frozen := [name for name in fresh if not model.get_parameter(name).requires_grad]:
        raise UserError(f"--freeze would keep random values: {source} lacks {_parts(frozen)}.")
    model.load_state_dict(loaded, strict=False)
    return (
        f"From {source}: {taken:,} of {total:,} parameters, and {len(shared)} of "
        f"{model.config.classes} classes by name. "
        f"Tensors that start afresh: {_parts(fresh)}."
    )


def _by_stride(state: State, theirs: ModelConfig, ours: ModelConfig) -> State:
    """What the decoder keeps for each level moves to the level that has the same stride here."""
    if (old := theirs.decoder_strides) == (new := ours.decoder_strides):
        return state
    nearest = [min(range(len(old)), key=lambda i: abs(old[i] - stride)) for stride in new]
    moved = {}
    for key, tensor in state.items():
        if level := re.fullmatch(r"(decoder\.memory\.project)\.(\d)\.(.*)", key):
            if (stride := old[int(level[2])]) in new:
                moved[f"{level[1]}.{new.index(stride)}.{level[3]}"] = tensor
        elif re.search(r"cross_attention\.(offsets|weights)\.", key):
            by_level = tensor.unflatten(0, (HEADS, len(old), -1))
            moved[key] = by_level[:, torch.tensor(nearest)].flatten(0, 2)
        else:
            moved[key] = tensor
    return moved


def _adapt_norm(loaded: State, name: str, their_eps: float, our_eps: float) -> None:
    if f"{name.removesuffix('norm')}conv.weight" not in loaded and name.endswith(".norm"):
        # Statistics of a convolution that stays random would only mislead.
        for key in [key for key in loaded if key.startswith(f"{name}.")]:
            del loaded[key]
    elif their_eps != our_eps and f"{name}.running_var" in loaded:
        variance = loaded[f"{name}.running_var"].float()
        keep_scale = ((variance + our_eps) / (variance + their_eps)).sqrt()
        loaded[f"{name}.weight"] = loaded[f"{name}.weight"] * keep_scale


def _parts(names: list[str]) -> str:
    parts = Counter(
        ".".join(re.sub(r"\b\d+\b", "*", name).split(".")[: 2 if "decoder" not in name else -1])
        for name in names
    )
    return ", ".join(f"{part} ({count})" for part, count in parts.items()) or "none"
