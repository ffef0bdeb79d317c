"""Fused C++/CUDA ops, each beside the plain PyTorch reference that it is tested against."""

from mcg.ops.assignment import assign
from mcg.ops.context_guided import joint_context, norm_silu
from mcg.ops.deform_attention import deformable_attention
from mcg.ops.deform_conv import deform_conv2d
from mcg.ops.layer_norm import add_layer_norm
from mcg.ops.maps import max_pool
from mcg.ops.native import reference_ops
from mcg.ops.norm import batch_norm
from mcg.ops.windows import window_attention

__all__ = [
    "add_layer_norm",
    "assign",
    "batch_norm",
    "deform_conv2d",
    "deformable_attention",
    "joint_context",
    "max_pool",
    "norm_silu",
    "reference_ops",
    "window_attention",
]
