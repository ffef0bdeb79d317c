"""Renames the tensors of transformers' RTDetrForObjectDetection to ours."""

import re

from torch import Tensor

# Applied in order. Saved files and live models spell some names differently.
_RENAMES = [
    (r"^model\.", ""),
    (r"\.convolution\.", ".conv."),
    (r"\.normalization\.", ".norm."),
    (r"^backbone\.model\.embedder\.embedder", "backbone.stem"),
    (r"^backbone\.model\.encoder\.stages\.(\d)\.layers", r"backbone.stages.\1"),
    (r"\.layer\.", ".body."),
    (r"\.shortcut\.(?=conv|norm)", ".shortcut.0."),
    (r"(_input_proj\.\d)\.0\.", r"\1.conv."),
    (r"(_input_proj\.\d)\.1\.", r"\1.norm."),
    (r"^encoder_input_proj\.0", "neck.to_x3.project"),
    (r"^encoder_input_proj\.1", "neck.to_y4.project"),
    (r"^encoder_input_proj\.2", "encoder.project"),
    (r"^decoder_input_proj", "decoder.memory.project"),
    (r"\.q_proj", ".query"),
    (r"\.k_proj", ".key"),
    (r"\.(v|value)_proj", ".value"),
    (r"\.(o|out|output)_proj", ".output"),
    (r"(\.mlp)?\.fc1", ".feed_forward.0"),
    (r"(\.mlp)?\.fc2", ".feed_forward.2"),
    (r"\.self_attn_layer_norm", ".norms.0"),
    (r"^encoder\.(encoder|aifi)\.0\.layers\.0", "encoder"),
    (r"^encoder\.self_attn", "encoder.attention"),
    (r"^encoder\.final_layer_norm", "encoder.norms.1"),
    (r"^encoder\.lateral_convs\.0", "neck.lateral5"),
    (r"^encoder\.lateral_convs\.1", "neck.lateral4"),
    (r"^encoder\.fpn_blocks\.0", "neck.to_y4.fuse"),
    (r"^encoder\.fpn_blocks\.1", "neck.to_x3.fuse"),
    (r"^encoder\.downsample_convs\.0", "neck.to_n4.down"),
    (r"^encoder\.downsample_convs\.1", "neck.to_n5.down"),
    (r"^encoder\.pan_blocks\.0", "neck.to_n4.fuse"),
    (r"^encoder\.pan_blocks\.1", "neck.to_n5.fuse"),
    (r"\.bottlenecks\.(\d)\.conv1", r".convs.\1.wide"),
    (r"\.bottlenecks\.(\d)\.conv2", r".convs.\1.narrow"),
    (r"\.fuse\.conv1", ".fuse.main"),
    (r"\.fuse\.conv2", ".fuse.side"),
    (r"\.fuse\.conv3", ".fuse.output"),
    (r"^denoising_class_embed", "decoder.label_table"),
    (r"^enc_output\.0", "decoder.selection.project"),
    (r"^enc_output\.1", "decoder.selection.norm"),
    (r"^enc_score_head", "decoder.selection.heads.classify"),
    (r"^enc_bbox_head\.layers", "decoder.selection.heads.regress"),
    (r"^(decoder\.)?class_embed\.(\d)", r"decoder.layers.\2.heads.classify"),
    (r"^(decoder\.)?bbox_embed\.(\d)\.layers", r"decoder.layers.\2.heads.regress"),
    (r"\.regress\.2", ".regress.4"),
    (r"\.regress\.1", ".regress.2"),
    (r"\.query_pos_head\.layers\.0", ".box_code.first"),
    (r"\.query_pos_head\.layers\.1", ".box_code.second"),
    (r"\.self_attn\.", ".self_attention."),
    (r"\.encoder_attn\.", ".cross_attention."),
    (r"\.sampling_offsets", ".offsets"),
    (r"\.attention_weights", ".weights"),
    (r"\.encoder_attn_layer_norm", ".norms.1"),
    (r"\.final_layer_norm", ".norms.2"),
]


def from_transformers(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if not key.endswith("n_points_scale"):  # RT-DETRv2's constant
            renamed[key] = tensor
    return renamed
