"""Writes a model as ONNX, from pixels to ranked boxes, and checks the file against the model."""

import json
import logging
import warnings
from contextlib import AbstractContextManager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mcg.data.scenes import scene
from mcg.errors import UserError
from mcg.files import atomic_file, check_writable
from mcg.infer.duplicates import NO_NMS, distinct_mask
from mcg.infer.onnx.exported import CARD, INPUT, OUTPUTS, Exported
from mcg.infer.onnx.fitting import fitted
from mcg.infer.outputs import best_classes, ranked_boxes
from mcg.infer.tiling.tiles import Tiling
from mcg.model.backbone import DeformableConv
from mcg.model.selection import rows_of
from mcg.model.weights import FORMAT, Weights
from mcg.ops import reference_ops
from mcg.runtime.extras import needs_extra

with needs_extra("onnx"):
    import onnx
    import onnxscript  # noqa: F401  (torch's exporter imports it late)

OPSET = 19  # the first with DeformConv
BOX_TOLERANCE, SCORE_TOLERANCE = 1e-3, 1e-2  # the first is a fraction of the image's side
AGREEING = 0.9  # of an image's queries


class EndToEnd(nn.Module):
    """(B, H, W, 3) uint8 RGB, of any size, to the `OUTPUTS`."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.model, self.nms_iou = deepcopy(weights.network()).cpu(), weights.nms_iou
        self.tiling = Tiling.choose(weights, tile=0)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels, window = fitted(images, self.tiling)
        predictions = self.model(pixels)
        ranked = best_classes(predictions.logits)
        xyxy, scores, labels = ranked_boxes(predictions, ranked)
        logits = rows_of(predictions.logits, ranked.queries)
        sides = torch.stack([torch.scalar_tensor(images.shape[axis]) for axis in (2, 1, 2, 1)])
        xyxy = xyxy * (window[2:] - window[:2]).repeat(2) + window[:2].repeat(2)
        x, y = ((xyxy[..., i] + xyxy[..., i + 2]) / 2 for i in (0, 1))  # not in the padding
        keep = (x > -0.5) & (y > -0.5) & (x < sides[0] + 0.5) & (y < sides[1] + 0.5)
        xyxy = xyxy.minimum(sides).relu() * keep[..., None]  # an empty box suppresses none
        if self.nms_iou < NO_NMS:
            keep &= distinct_mask(xyxy, labels, self.nms_iou)
        # Shapes are fixed, so a dropped box goes to the end with a score of 0.
        scores, order = (scores * keep).topk(scores.shape[1])
        return rows_of(xyxy, order), scores, labels.gather(1, order), rows_of(logits, order)


class _StandardDeformableConv(nn.Module):
    def __init__(self, plain: DeformableConv) -> None:
        super().__init__()
        self.sampler, self.conv, self.norm = plain.sampler, plain.conv, plain.norm

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.sampler(x).split([18, 9], 1)
        inputs = x, self.conv.weight, offset, self.conv.bias, mask.sigmoid()
        window: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
        return self.norm(
            torch.onnx.ops.symbolic(
                "DeformConv", inputs, window, dtype=x.dtype, shape=x.shape, version=OPSET
            )
        )


def export(weights: Weights, out: Path) -> float:
    """Write the new file `out`. Returns the check's median difference between boxes, in pixels."""
    with new_file(out) as scratch:
        card = {"format_version": FORMAT.version, **weights.header()}
        write(_traced(weights), {"class_names": weights.class_names, CARD: card}, scratch)
        return check(Exported.load(scratch), weights)


def new_file(out: Path) -> AbstractContextManager[Path]:
    if out.suffix != ".onnx":
        raise UserError(f"{out}: the name must end in .onnx.")
    if out.exists():
        raise UserError(f"{out}: already exists. Name a new file.")
    check_writable(out)
    return atomic_file(out)


def write(model: onnx.ModelProto, metadata: dict[str, Any], path: Path) -> None:
    """Each value of `metadata` is stored as JSON."""
    onnx.helper.set_model_props(model, {key: json.dumps(one) for key, one in metadata.items()})
    onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())


def _traced(weights: Weights) -> onnx.ModelProto:
    axes = {axis: torch.export.Dim(name) for axis, name in enumerate(["batch", "height", "width"])}
    return trace(EndToEnd(weights), torch.zeros(2, 45, 70, 3, dtype=torch.uint8), OUTPUTS, axes)


def trace(
    whole: nn.Module, example: Tensor, outputs: list[str], free_axes: dict[int, Any] | None = None
) -> onnx.ModelProto:
    """`whole` cannot be run afterwards, as its deformable convolutions become ONNX's."""
    for name, module in list(whole.named_modules()):
        if isinstance(module, DeformableConv):
            whole.set_submodule(name, _StandardDeformableConv(module))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with reference_ops(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            whole,
            (example,),
            input_names=[INPUT],
            output_names=outputs,
            opset_version=OPSET,
            dynamic_shapes=(free_axes,) if free_axes else None,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return model


@torch.no_grad()
def check(exported: Exported, weights: Weights) -> float:
    """Compare the two on generated scenes, at batch and image sizes that tracing did not see."""
    whole, rng, fractions, differences = EndToEnd(weights), np.random.default_rng(0), [], []
    own = weights.size.width, weights.size.height
    for batch, size in (1, own), (1, own), (3, (811, 457)):
        images = torch.from_numpy(np.array([scene(rng)[0].resize(size) for _ in range(batch)]))
        ours, theirs, sides = whole(images), exported.outputs(images), torch.tensor(size * 2)
        boxes = torch.cdist(ours[0] / sides, theirs[0] / sides, torch.inf)
        scores = torch.cdist(_scores(*ours[1:]), _scores(*theirs[1:]), torch.inf)
        same = (boxes <= BOX_TOLERANCE) & (scores <= SCORE_TOLERANCE)
        fractions += same.any(2).float().mean(1).tolist()
        differences.append(boxes.amin(2).flatten() * max(size))
    require_agreement(fractions)
    return float(torch.cat(differences).median())


def require_agreement(fractions: list[float]) -> None:
    """`fractions` are of the model's boxes that the file gives, one for each image."""
    # Where tokens nearly tie, rounding decides which become queries, and attention spreads that to
    # the rest. So one image may differ; a fault shows in two.
    if sorted(fractions)[1] < AGREEING:
        raise UserError(
            f"onnxruntime gives only {np.mean(fractions):.0%} of the model's boxes from the "
            "exported file, so it is not kept."
        )


def _scores(scores: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
    """Classes may tie, so a label is checked through its score."""
    of_label = logits.gather(2, labels[..., None]).sigmoid()
    return torch.cat([scores[..., None], of_label, logits.sigmoid()], 2)
