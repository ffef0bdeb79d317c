"""An exported model, run by onnxruntime."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from mcg.errors import UserError
from mcg.geometry.tensor_boxes import xyxy_to_cxcywh
from mcg.model.heads import Predictions
from mcg.model.weights import FORMAT, Card
from mcg.runtime.extras import needs_extra

# Its builds report usage to Microsoft unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
with needs_extra("onnx"):
    import onnxruntime

INPUT, OUTPUTS = "images", ["boxes", "scores", "labels", "logits"]
CARD = "mcg"  # its key in the metadata


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no narrower base
        raise UserError(f"{path}: cannot be loaded as an ONNX model ({error}).") from None


@dataclass(frozen=True)
class Exported(Card):
    session: onnxruntime.InferenceSession = field(kw_only=True)

    @staticmethod
    def load(path: Path) -> "Exported":
        session = open_session(path)
        metadata = session.get_modelmeta().custom_metadata_map
        if CARD not in metadata:
            raise UserError(f"{path}: not a file from `mcg export`, or one made for QGIS.")
        header = json.loads(metadata[CARD])
        if header["format_version"] > FORMAT.version:
            raise UserError(f"{path}: written by a newer mcg. Upgrade mcg-rtdetr.")
        return Exported.from_header(header, session=session)

    def outputs(self, pixels: Tensor) -> list[Tensor]:
        return list(map(torch.from_numpy, self.session.run(OUTPUTS, {INPUT: pixels.numpy()})))

    def __call__(self, pixels: Tensor) -> Predictions:
        """As a `Runner`."""
        xyxy, _, _, logits = self.outputs(pixels)
        sides = torch.tensor([pixels.shape[2], pixels.shape[1]] * 2)
        return Predictions(logits, xyxy_to_cxcywh(xyxy / sides))
