"""Starting from earlier weights: one of our runs, or an RT-DETR saved by transformers."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from mcg.errors import UserError
from mcg.model.rtdetr import RTDETR
from mcg.model.transformers_names import TRANSFORMERS_NORM_EPS, from_transformers
from mcg.model.weights import Weights

State = dict[str, Tensor]


def start_from(model: RTDETR, source: str, class_names: Sequence[str]) -> str:
    """Load whatever fits, and return a summary that says what did not."""
    state, source_names, eps = _read(source, model)
    own = model.state_dict()
    by_name = {name: i for i, name in enumerate(source_names)}
    shared = [(i, by_name[name]) for i, name in enumerate(class_names) if name in by_name]
    if tuple(class_names) == tuple(source_names):
        shared = list(enumerate(range(len(class_names))))  # names may repeat

    loaded: State = {}
    for key, tensor in state.items():
        if key in own and ("classify" in key or "label_table" in key):
            if shared and tensor.shape[1:] == own[key].shape[1:]:
                ours, theirs = map(list, zip(*shared, strict=True))
                loaded[key] = own[key].clone()
                loaded[key][ours] = tensor[theirs].to(own[key].dtype)
        elif key in own and tensor.shape == own[key].shape:
            loaded[key] = tensor
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            _adapt_norm(loaded, name, eps, module.eps)
    if not loaded:
        raise UserError(f"{source}: none of its tensors fits this model.")
    model.load_state_dict(loaded, strict=False)
    return _summary(model, source, set(loaded), len(shared))


def _adapt_norm(loaded: State, name: str, their_eps: float, our_eps: float) -> None:
    if f"{name.removesuffix('norm')}conv.weight" not in loaded and name.endswith(".norm"):
        # Statistics of a convolution that stays random would only mislead.
        for key in [key for key in loaded if key.startswith(f"{name}.")]:
            del loaded[key]
    elif their_eps != our_eps and f"{name}.running_var" in loaded:
        variance = loaded[f"{name}.running_var"].float()
        keep_scale = ((variance + our_eps) / (variance + their_eps)).sqrt()
        loaded[f"{name}.weight"] = loaded[f"{name}.weight"] * keep_scale


def _read(source: str, model: RTDETR) -> tuple[State, Sequence[str], float]:
    """The source's tensors under our names, its class names and its batch norm's epsilon."""
    path = Path(source).expanduser()
    if (
        not path.exists()
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
        and not path.parent.exists()
    ):
        path = _download(source)
    if not (path / "config.json").is_file():
        weights = Weights.load(path)
        return weights.model.state_dict(), weights.class_names, weights.model.config.norm_eps
    try:
        config = json.loads((path / "config.json").read_bytes())
        if not str(config.get("model_type")).startswith("rt_detr"):
            raise UserError(f"{source}: a {config.get('model_type')} model, not an RT-DETR.")
        state = load_file(path / "model.safetensors")
    except (ValueError, AttributeError, SafetensorError, FileNotFoundError) as error:
        raise UserError(
            f"{source}: cannot read config.json and model.safetensors ({error})."
        ) from None
    labels = config.get("id2label", {})
    names = [labels[key] for key in sorted(labels, key=int)]
    return from_transformers(state, model.config), names, TRANSFORMERS_NORM_EPS


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        files = [hf_hub_download(name, file) for file in ("config.json", "model.safetensors")]
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"{name}: no such folder, nor could the Hub serve it ({reason})") from None
    return Path(files[0]).parent


def _summary(model: RTDETR, source: str, loaded: set[str], shared_classes: int) -> str:
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    taken = sum(size for name, size in sizes.items() if name in loaded)
    parts = Counter(
        ".".join(re.sub(r"\b\d+\b", "*", name).split(".")[: 2 if "decoder" not in name else -1])
        for name in sizes
        if name not in loaded
    )
    fresh = ", ".join(f"{part} ({count})" for part, count in parts.items()) or "none"
    return (
        f"From {source}: {taken:,} of {sum(sizes.values()):,} parameters, and {shared_classes} of "
        f"{model.config.classes} classes by name. Tensors that start afresh: {fresh}."
    )
