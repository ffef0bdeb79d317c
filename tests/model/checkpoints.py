"""Small checkpoints, saved by transformers itself."""

import torch

from tests.model.helpers import scramble

NAMES = ["person", "car", "traffic light"]
SIDE = 160


def save_checkpoint(folder, version="RTDetr", bottleneck=False, **changes):
    """With a processor set as the official ones are. Returns the model and the processor."""
    import transformers

    widths = [width * (4 if bottleneck else 1) for width in (16, 32, 64, 128)]
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=16,
        depths=[1, 1, 2, 1],
        hidden_sizes=widths,
        layer_type="bottleneck" if bottleneck else "basic",
        out_indices=[2, 3, 4],
    )
    settings = {
        "backbone_config": backbone,
        "encoder_in_channels": widths[1:],
        "encoder_hidden_dim": 64,
        "decoder_in_channels": [changes.get("encoder_hidden_dim", 64)] * 3,
        "d_model": 64,
        "encoder_ffn_dim": 256,
        "decoder_ffn_dim": 256,
        "hidden_expansion": 0.5,
        "decoder_layers": 2,
        "num_queries": 20,
        "id2label": dict(enumerate(NAMES)),
        "freeze_backbone_batch_norms": False,
    }
    torch.manual_seed(0)
    config = getattr(transformers, f"{version}Config")(**settings | changes)
    model = getattr(transformers, f"{version}ForObjectDetection")(config)
    scramble(model, torch.rand(2, 3, SIDE, SIDE)).save_pretrained(folder)
    processor = transformers.RTDetrImageProcessor(size={"height": SIDE, "width": SIDE})
    processor.save_pretrained(folder)
    return model, processor
