"""What a detector finds, and the files that it is written to."""

from mcg.detections.classes import Classes
from mcg.detections.detections import Detections

__all__ = ["Classes", "Detections"]
