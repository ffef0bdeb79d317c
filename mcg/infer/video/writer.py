"""The annotated video."""

from fractions import Fraction
from pathlib import Path

import numpy as np

from mcg.infer.video.reader import VideoFrame
from mcg.runtime.extras import needs_extra

with needs_extra("video"):
    import av
    from av.video.reformatter import ColorRange, Colorspace


class VideoWriter:
    """H.264 in MP4, with the timing of the video that the frames came from."""

    def __init__(self, path: Path, rate: Fraction, time_base: Fraction) -> None:
        self.container, self.time_base = av.open(str(path.absolute()), "w"), time_base
        # A light quantiser, since outlines one pixel wide are the first thing to go.
        options = {"crf": "18", "preset": "veryfast"}
        self.stream = self.container.add_stream("libx264", rate, options)
        self.stream.codec_context.thread_type = "AUTO"  # x264 then works beside the caller
        self._durations: dict[int | None, int] = {}

    def write(self, frame: VideoFrame) -> None:
        height, width = frame.pixels.shape[:2]
        # Players want 4:2:0, which needs even sides.
        even = frame.pixels
        if height % 2 or width % 2:
            even = np.pad(even, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        codec = self.stream.codec_context
        if not codec.is_open:
            codec.height, codec.width = even.shape[:2]
            codec.pix_fmt, codec.time_base = "yuv420p", self.time_base
            codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
            codec.sample_aspect_ratio = frame.pixel_aspect
        picture = av.VideoFrame.from_ndarray(even, "rgb24").reformat(
            codec.width,  # a stream may come back at another size
            codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        picture.pts, picture.time_base = frame.ticks, self.time_base
        self._durations[frame.ticks] = frame.duration
        self._encode(picture)

    def close(self) -> None:
        with self.container:
            if self.stream.codec_context.is_open:
                self._encode(None)

    def _encode(self, picture: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts)  # or the last frame may not play
            self.container.mux(packet)
