"""MCG-RTDETR: a small-object detector for drone imagery."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcg import ops
    from mcg.api.evaluation import compare, evaluate
    from mcg.detections import Detections
    from mcg.infer.detector import Detector
    from mcg.infer.geo.windows import detect_raster
    from mcg.infer.predict import predict
    from mcg.infer.video.detect import detect_video
    from mcg.model.rtdetr import build_model

__version__ = "0.2.0"
__all__ = [
    "Detections",
    "Detector",
    "build_model",
    "compare",
    "detect_raster",
    "detect_video",
    "evaluate",
    "ops",
    "predict",
]

# Resolved on first use, so that the command line starts without importing torch.
_HOMES = {
    "Detections": "mcg.detections",
    "Detector": "mcg.infer.detector",
    "build_model": "mcg.model.rtdetr",
    "compare": "mcg.api.evaluation",
    "detect_raster": "mcg.infer.geo.windows",
    "detect_video": "mcg.infer.video.detect",
    "predict": "mcg.infer.predict",
    "evaluate": "mcg.api.evaluation",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("mcg.ops")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'mcg' has no attribute {name!r}")
