"""Identities across a video's frames, from the `trackers` library's BoT-SORT."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mcg.detections import Detections
from mcg.geometry.boxes import xyxy_to_xywh
from mcg.runtime.extras import needs_extra

with needs_extra("track"):
    from trackers import BIoU, BoTSORTTracker

WEAK = 0.5  # a box with this fraction of the threshold may carry a track on, but not start one
SAME = 0.6  # the IoU above which two boxes of one frame are one object
FLOW_SIDE = 960  # about the length at which the camera's motion is measured


class Tracker:
    """BoT-SORT takes out the camera's own motion, which on a drone is most of it."""

    def __init__(self, threshold: float, rate: float, frame_length: int) -> None:
        self.threshold = threshold
        self._tracker = BoTSORTTracker(
            frame_rate=rate,
            cmc_downscale=max(1, round(frame_length / FLOW_SIDE)),
            iou=BIoU(0.3),  # widened boxes, as a small object soon moves by its own width
        )

    def update(
        self, found: Detections, pixels: NDArray[np.uint8], seconds: float | None = None
    ) -> Detections:
        """The next frame's detections, with identity 0 for those of no confirmed track.

        `seconds` is the frame's time, where frames do not come at a steady rate.
        """
        boxes = found.to_supervision()
        # The library's settings assume that a score of 0.7 is good enough to start a track.
        weak, start = WEAK * self.threshold, self._tracker.track_activation_threshold
        strong = np.interp(found.scores, [self.threshold, 1], [start, 1])
        faint = np.interp(found.scores, [weak, self.threshold], [0.2, 0.5])
        boxes.confidence = np.where(found.scores >= self.threshold, strong, faint)
        boxes.data["row"] = np.arange(len(found))
        # A second box on an object would keep a second track alive, and the two would trade places.
        boxes = boxes.with_nms(SAME, class_agnostic=True)
        tracked = self._tracker.update(boxes, np.ascontiguousarray(pixels[..., ::-1]), seconds)
        tracks = np.zeros(len(found), np.int64)
        if len(tracked):
            rows = np.asarray(tracked.data["row"], np.int64)
            tracks[rows] = np.asarray(tracked.tracker_id) + 1  # unconfirmed is -1
        return replace(found, tracks=tracks)


def visdrone_mot_lines(frame: int, found: Detections) -> str:
    """Frame, identity, left, top, width, height, score, class id, -1, -1."""
    assert found.tracks is not None
    rows = zip(found.tracks, xyxy_to_xywh(found.xyxy), found.scores, found.labels, strict=True)
    return "".join(
        f"{frame},{track},{x:.2f},{y:.2f},{w:.2f},{h:.2f},{score:.4f},"
        f"{found.classes.ids[label]},-1,-1\n"
        for track, (x, y, w, h), score, label in rows
    )
