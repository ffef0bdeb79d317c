"""Parameters and FLOPs, counted truly and as the paper counts them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from mcg import ops
from mcg.geometry.size import Size
from mcg.model.cascaded_attention import CascadedGroupAttention
from mcg.model.config import ModelConfig
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.layers import ConvNorm, SelfAttention
from mcg.model.neck import RepConv, TopDown
from mcg.model.rtdetr import RTDETR
from mcg.runtime.torch_private import shapes_only


@dataclass(frozen=True)
class Counts:
    params: int  # of the model that is trained
    gflops: float  # its convolutions and matrix products, for one image
    paper_params: int  # with the unread step, after the paper's partial fusing
    paper_gflops: float  # likewise, by the paper's rules


def count(config: ModelConfig, size: Size) -> Counts:
    ours, paper = RTDETR(config).eval(), RTDETR(config, unread_step=True).eval()
    with shapes_only(), ops.reference_ops(), sdpa_kernel(SDPBackend.MATH), torch.no_grad():
        images = torch.empty(1, 3, size.height, size.width)
        fused_away = _fused_away(paper)
        return Counts(
            parameter_count(ours),
            true_gflops(ours, images),
            _paper_params(paper, fused_away),
            _paper_gflops(paper, fused_away, images),
        )


def parameter_count(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def true_gflops(model: RTDETR, images: Tensor) -> float:
    with FlopCounterMode(display=False) as counter:
        queries = model(images).logits.shape[1]
    # Selection repeats its chosen tokens and a blank one, which is no part of the architecture.
    width = model.config.decoder_width
    repeated = 2 * (queries + 1) * width * (width + model.config.classes)
    return (counter.get_total_flops() - repeated) / 1e9


def _fused_away(model: RTDETR) -> set[nn.Module]:
    """What the paper's fusing absorbs: most batch norms, and each RepConv's 1×1 branch."""
    kept = set(model.decoder.memory.modules())
    if isinstance(model.encoder.attention, CascadedGroupAttention):
        kept |= set(model.encoder.attention.modules())
    gone: set[nn.Module] = set()
    for module in model.modules():
        if isinstance(module, ConvNorm) and module not in kept:
            gone.add(module.norm)
        if isinstance(module, RepConv):
            gone.add(module.narrow.conv)
    return gone


def _paper_params(model: RTDETR, fused_away: set[nn.Module]) -> int:
    # Each absorbed norm leaves a bias, and a RepConv's two biases become one.
    biases = sum(norm.num_features for norm in fused_away if isinstance(norm, nn.BatchNorm2d))
    biases -= sum(conv.out_channels for conv in fused_away if isinstance(conv, nn.Conv2d))
    return parameter_count(model) - sum(map(parameter_count, fused_away)) + biases


def _paper_gflops(model: RTDETR, fused_away: set[nn.Module], images: Tensor) -> float:
    """The paper's tool sees standard layers only: no deformable convolution, no attention."""
    unseen = set(fused_away)
    for module in model.modules():
        if isinstance(module, SelfAttention):
            unseen |= set(module.modules())
    if model.config.cascaded_attention:
        unseen |= set(model.encoder.norms)
    repeated = set(model.decoder.selection.modules())  # only the first call counts
    operations: dict[nn.Module, int] = {}

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d | nn.Linear):
            done = output.numel() * module.weight[0].numel()
        elif isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            done = 4 * output.numel()
        elif isinstance(module, nn.AvgPool2d | ContextGuidedDown):  # the latter for its global mean
            done = output.numel()
        else:
            done = 4 * inputs[0].numel() if isinstance(module, TopDown) else 0  # upsampling
        if module in repeated:
            operations.setdefault(module, done)
        else:
            operations[module] = operations.get(module, 0) + done

    for module in set(model.modules()) - unseen:
        module.register_forward_hook(record)
    model(images)
    return 2 * sum(operations.values()) / 1e9
