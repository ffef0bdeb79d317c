"""MCG-RTDETR: a small-object detector for drone imagery."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcg import ops
    from mcg.api.evaluation import compare, evaluate
    from mcg.api.exporting import export, export_folder
    from mcg.api.statistics import stats
    from mcg.api.training import fit
    from mcg.data.shards.pack import pack
    from mcg.detections import Detections
    from mcg.infer.detector import Detector
    from mcg.infer.geo.windows import detect_raster
    from mcg.infer.predict import predict
    from mcg.infer.video.detect import detect_video
    from mcg.model.rtdetr import build_model
    from mcg.train.run import Run

__version__ = "0.3.0"
__all__ = [
    "Detections",
    "Detector",
    "Run",
    "build_model",
    "compare",
    "detect_raster",
    "detect_video",
    "evaluate",
    "export",
    "export_folder",
    "fit",
    "ops",
    "pack",
    "predict",
    "stats",
]

# Resolved on first use, so that the command line starts without importing torch.
_HOMES = {
    "Detections": "mcg.detections",
    "Detector": "mcg.infer.detector",
    "Run": "mcg.train.run",
    "build_model": "mcg.model.rtdetr",
    "compare": "mcg.api.evaluation",
    "detect_raster": "mcg.infer.geo.windows",
    "detect_video": "mcg.infer.video.detect",
    "evaluate": "mcg.api.evaluation",
    "export": "mcg.api.exporting",
    "export_folder": "mcg.api.exporting",
    "fit": "mcg.api.training",
    "pack": "mcg.data.shards.pack",
    "predict": "mcg.infer.predict",
    "stats": "mcg.api.statistics",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("mcg.ops")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'mcg' has no attribute {name!r}")
