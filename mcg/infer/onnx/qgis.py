"""The fixed-shape ONNX file that QGIS's Deepness plugin and GeoDeep load."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.data.scenes import scene
from mcg.errors import UserError
from mcg.geometry.tensor_boxes import xyxy_to_cxcywh
from mcg.images.pixel_rule import AS_IT_IS
from mcg.images.pixels import GREY
from mcg.infer.onnx import export
from mcg.infer.onnx.exported import INPUT, open_session
from mcg.infer.tiling.tiles import OVERLAP, Tiling
from mcg.model.weights import Weights

SEAM_IOU = 0.7  # for their NMS, which has only the duplicates between tiles left to drop


class SquareTile(nn.Module):
    """(1, 3, S, S) from 0 to 1, to (1, queries, 5 + classes): centre, size, score, class scores.

    A model that was trained on frames of another shape gets the tile centred in that shape, so
    that objects keep the proportions that it knows.
    """

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.whole, tiling = export.EndToEnd(weights), Tiling.choose(weights, tile=None)
        frame = tiling.shape(tiling.side or max(weights.size.height, weights.size.width))
        self.ground_side = float(frame.min())  # in pixels of the training images
        filled = np.array([weights.size.width, weights.size.height]) * self.ground_side / frame
        self.side = round(filled.max())
        self.margins = [round(self.side * (length / self.ground_side - 1) / 2) for length in frame]

    def forward(self, tile: Tensor) -> Tensor:
        across, down = self.margins
        padded = F.pad(255 * tile, [across, across, down, down], value=GREY)
        xyxy, scores, _, logits = self.whole(padded.permute(0, 2, 3, 1))
        xyxy = (xyxy - xyxy.new_tensor(self.margins * 2)).clamp(0, self.side)
        cxcywh = xyxy_to_cxcywh(xyxy)
        scores = scores * (cxcywh[..., 2:].amin(2) > 0)  # not wholly in the padding
        return torch.cat([cxcywh, scores[..., None], logits.sigmoid()], 2)


def export_for_qgis(weights: Weights, out: Path, metres_per_pixel: float | None) -> float:
    """As `export`. `metres_per_pixel` is that of the training images."""
    if metres_per_pixel is None or not 0 < metres_per_pixel < np.inf:
        raise UserError(
            "QGIS needs the ground resolution of the training images. Give --metres-per-pixel, "
            "such as 0.05."
        )
    if weights.pixel_rule != AS_IT_IS:
        raise UserError("QGIS's tools pass 8-bit RGB, and this model was trained on other pixels.")
    with export.new_file(out) as scratch:
        model = SquareTile(weights)
        metadata = {
            "model_type": "Detector",
            "det_type": "YOLO_v5_or_v7_default",
            "class_names": dict(enumerate(weights.class_names)),
            "resolution": round(100 * metres_per_pixel * model.ground_side / model.side, 4),  # cm
            "tiles_overlap": round(100 * OVERLAP),
            "det_conf": max(weights.threshold, 1e-6),  # a dropped box has a score of 0
            "det_iou_thresh": SEAM_IOU,
        }
        example = torch.zeros(1, 3, model.side, model.side)
        export.write(export.trace(SquareTile(weights), example, ["boxes"]), metadata, scratch)
        return _check(scratch, model)


@torch.no_grad()
def _check(path: Path, model: SquareTile) -> float:
    session, rng, fractions, differences = open_session(path), np.random.default_rng(0), [], []
    for _ in range(5):
        image = np.array(scene(rng)[0].resize((model.side, model.side)))
        tile = torch.from_numpy(image).permute(2, 0, 1)[None] / 255
        ours = model(tile)[0]
        theirs = torch.from_numpy(session.run(None, {INPUT: tile.numpy()})[0][0])
        boxes = torch.cdist(ours[:, :4], theirs[:, :4], torch.inf)
        scores = torch.cdist(ours[:, 4:], theirs[:, 4:], torch.inf)
        same = (boxes <= export.BOX_TOLERANCE * model.side) & (scores <= export.SCORE_TOLERANCE)
        fractions.append(float(same.any(1).float().mean()))
        differences.append(boxes.amin(1))
    export.require_agreement(fractions)
    return float(torch.cat(differences).median())
