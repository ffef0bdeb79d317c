"""Results files: any detector's boxes as VisDrone text, COCO JSON or YOLO text."""

from mcg.detections.write import Format, write_results
from mcg.eval.results.read import read_results

__all__ = ["Format", "read_results", "write_results"]
