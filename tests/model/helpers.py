import torch
from torch import nn

from mcg import build_model


@torch.no_grad()
def scramble(model, images):
    """Moves every weight off its initial value, where zeros would hide faults, and gives the
    batch norms true statistics, so that activations keep a sane scale."""
    for parameter in model.parameters():
        spread = 0.1 if parameter.dim() == 1 else 0.3 * parameter[0].numel() ** -0.5
        parameter += spread * torch.randn_like(parameter)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    model.train()(images)
    for norm in norms:
        norm.momentum = 0.03
    return model.eval()


def trained_like(name, seed=0, **changes):
    torch.manual_seed(seed)
    return scramble(build_model(name, **changes), torch.rand(2, 3, 128, 128))


def assert_same_queries(actual, expected, tolerance):
    """Queries of nearly equal score may swap places, so each is compared with its nearest."""
    ours, theirs = (torch.cat(list(one), 2).double() for one in (actual, expected))
    distance = torch.cdist(ours, theirs, p=torch.inf)
    assert max(distance.amin(1).max(), distance.amin(2).max()) < tolerance


def transformers_rtdetr(name="r18", classes=10, **changes):
    """The independent implementation, configured as the official checkpoints are."""
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    deep = name == "r50"
    widths = [width * (4 if deep else 1) for width in (64, 128, 256, 512)]
    backbone = RTDetrResNetConfig(
        depths=[2, 2, 2, 2] if name == "r18" else [3, 4, 6, 3],
        hidden_sizes=widths,
        layer_type="bottleneck" if deep else "basic",
        out_indices=[2, 3, 4],
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=widths[1:],
        hidden_expansion=1.0 if deep else 0.5,
        decoder_layers={"r18": 3, "r34": 4, "r50": 6}[name],
        num_labels=classes,
        freeze_backbone_batch_norms=False,
        **changes,
    )
    return RTDetrForObjectDetection(config)
