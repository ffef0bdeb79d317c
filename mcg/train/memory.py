"""How many images fit in memory at once. The rest of a batch is accumulated."""

import os
from copy import deepcopy

import torch
from torch import Tensor, nn

from mcg.geometry.size import Size
from mcg.model.folding import fold_for_training
from mcg.model.rtdetr import RTDETR
from mcg.ops import native
from mcg.runtime.torch_private import shapes_only

ALWAYS_FITS = 2**19  # pixels in a pass
USABLE = 0.8  # of the device's memory
PEAK_OVER_SAVED = 1.35  # for gradients, scratch and denoising
COPIES_OF_WEIGHTS = 8  # with their EMA, gradients, optimiser state and its scratch


def images_that_fit(model: RTDETR, size: Size, wanted: int, mixed: bool, memory: int) -> int:
    """At most `wanted`, and at least one. `memory` is in bytes."""
    if wanted * size.height * size.width <= ALWAYS_FITS:
        return wanted
    fixed = COPIES_OF_WEIGHTS * sum(parameter.nbytes for parameter in model.parameters())
    each = PEAK_OVER_SAVED * saved_bytes(model, size, mixed)
    return min(wanted, max(1, int((USABLE * memory - fixed) / each)))


def device_memory(device: torch.device) -> int:
    """A rank's whole memory, not what is free now, so that a resumed run splits its batch alike."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // ranks


def saved_bytes(model: nn.Module, size: Size, mixed: bool) -> float:
    """What one image's forward pass keeps for the backward pass, found without computing it."""
    storages: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> Tensor:
        storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    images, model = 16, deepcopy(model).cpu().train()  # so many that the weights count for little
    with native.as_on_gpu():  # which folds without a trial run
        model = fold_for_training(model)[0]
    with (
        native.as_on_gpu(),
        shapes_only(),
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        torch.autocast("cpu", torch.bfloat16, enabled=mixed),
    ):
        model(torch.empty(images, 3, size.height, size.width))
    return sum(storage.nbytes() for storage in storages.values()) / images
