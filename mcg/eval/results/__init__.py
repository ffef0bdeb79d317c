"""Results files: any detector's boxes as VisDrone text, COCO JSON or YOLO text."""

from mcg.eval.results.write import Format, write_results

__all__ = ["Format", "write_results"]
