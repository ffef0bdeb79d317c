"""Fused C++/CUDA ops, each beside the plain PyTorch reference that it is tested against."""

from mcg.ops.assignment import assign
from mcg.ops.context_guided import joint_context, norm_silu
from mcg.ops.deform_attention import deformable_attention
from mcg.ops.deform_conv import deform_conv2d
from mcg.ops.native import reference_ops

__all__ = [
    "assign",
    "deform_conv2d",
    "deformable_attention",
    "joint_context",
    "norm_silu",
    "reference_ops",
]
