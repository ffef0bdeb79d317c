"""A trained model that takes images and returns boxes in their own pixels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch

from mcg.data.sample import Sample
from mcg.detections import Detections
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.infer.duplicates import nms_setting
from mcg.infer.outputs import Ranking, best_classes, best_pairs, ranked_rows
from mcg.infer.reader import Reader
from mcg.infer.runner import Runner
from mcg.infer.sources import ImageLike, InMemory
from mcg.infer.stream import detections_in, is_one_image
from mcg.infer.tiling.crowds import SPLITS, Crowds, Look
from mcg.infer.tiling.frames import Frame, View
from mcg.infer.tiling.scales import Joiner
from mcg.infer.tiling.tiles import Tiling
from mcg.model.rtdetr import describe
from mcg.model.weights import Card, Weights
from mcg.runtime.console import notice
from mcg.runtime.device import choose_device, model_thread, run_ahead

if TYPE_CHECKING:
    from mcg.infer.onnx.exported import Exported


class Detector:
    """`Detector.load("runs/first")("photo.jpg")` gives that photo's `Detections`."""

    def __init__(
        self,
        weights: "Weights | Exported",
        size: Size | str | int | None = None,
        device: str | None = None,
        tile: int | None = None,
        nms_iou: float | None = None,
        bands: str | Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.nms_iou = weights.nms_iou if nms_iou is None else nms_iou
        if not 0 < self.nms_iou <= 1:
            raise UserError(f"NMS IoU {nms_iou}: give a value above 0 and up to 1, which is none.")
        self.card = Card.from_header(weights.header())
        self.model_name = describe(weights.model) if isinstance(weights, Weights) else "ONNX file"
        self.size = Size.parse(size or weights.size)
        self.classes = Classes(weights.class_names, weights.class_ids)
        self.threshold, self.metres_per_pixel = weights.threshold, weights.metres_per_pixel
        sized = weights.at(self.size)
        self.tile, self.tiling = tile, Tiling.choose(sized, tile)
        self.runner: Runner | Exported
        if isinstance(sized, Weights):
            self.device = choose_device(device)
            self.runner = Runner(sized.network(), self.device, dtype)
        elif self.size == weights.size and device in (None, "cpu"):
            self.device, self.runner = torch.device("cpu"), sized
        else:
            raise UserError(
                f"an ONNX file runs here on the CPU, at the size it was exported at "
                f"({weights.size}). For another size or device, use the weights."
            )
        pixels = self.size.height * self.size.width
        # On a CPU, batches only pay while their maps stay in the cache.
        self.batch = min(32, max(1, (2**18 if self.device.type == "cpu" else 2**24) // pixels))
        self.pixel_rule = weights.pixel_rule.with_bands(bands)
        self.read = Reader(self.size, self.device, self.tiling, self.batch, self.pixel_rule)
        self._used_tiles = False
        self._notices: set[str] = set()

    @classmethod
    def load(
        cls,
        weights: Path | str,
        size: Size | str | int | None = None,
        device: str | None = None,
        tile: int | None = None,
        nms_iou: float | None = None,
        bands: str | Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
    ) -> "Detector":
        """Open a run folder, a weights file or an ONNX file from `mcg export`.

        By default it runs at the size it was trained at, on tiles where a whole frame would show
        objects far smaller than training did. `tile` is a tile's side in pixels, or 0 for none.
        `nms_iou` replaces the IoU of duplicate suppression that validation chose; 1 is none.
        `bands` are those to take from multi-band images, counted from 1; by default training's.
        `dtype` is the type of the model's maps; by default the fastest that the device has.
        """
        path = Path(weights).expanduser()
        if path.suffix != ".onnx":
            return cls(Weights.load(path), size, device, tile, nms_iou, bands, dtype)
        from mcg.infer.onnx.exported import Exported

        return cls(Exported.load(path), size, device, tile, nms_iou, bands)

    @property
    def setting(self) -> str:
        """What a score must name: the input size, the tiles if any image has had them, and NMS."""
        tiles = f", tiles of {self.tiling.side}" if self._used_tiles else ""
        return f"{self.size}{tiles}{nms_setting(self.nms_iou)}"

    @overload
    def __call__(
        self, images: list[ImageLike], threshold: float | None = None
    ) -> list[Detections]: ...
    @overload
    def __call__(self, images: str | Path, threshold: float | None = None) -> Any: ...
    @overload
    def __call__(self, images: InMemory, threshold: float | None = None) -> Detections: ...
    def __call__(
        self, images: ImageLike | Iterable[ImageLike], threshold: float | None = None
    ) -> Detections | list[Detections]:
        """Detect in one image or in several: paths, PIL images, RGB arrays or tensors.

        A folder, a glob pattern or a video gives a list, and each item's `origin` says where it
        is from. `threshold` is the lowest score kept, by default the one validation found best.
        """
        results = self.stream(images, threshold)
        return next(results) if is_one_image(images) else list(results)

    def stream(
        self, images: ImageLike | Iterable[ImageLike], threshold: float | None = None
    ) -> Iterator[Detections]:
        """As a call, but an image or frame at a time, in bounded memory. It takes streams too."""

        def whole(images: Iterable[ImageLike]) -> Iterator[Detections]:
            return self.detect(map(_or_raise, self.read(images)), threshold)

        return detections_in(self, images, threshold, whole)

    def detect(
        self, frames: Iterable[Frame], threshold: float | None = None
    ) -> Iterator[Detections]:
        """Each object once, as its best class, where it scores `threshold` or more."""
        least = self.threshold if threshold is None else threshold
        if not 0 <= least <= 1:
            raise UserError(f"threshold {least}: give a score from 0 to 1.")
        look = partial(self._look, ranking=best_classes)
        crowds = Crowds(look, self.threshold, 0 if self.tile == 0 else SPLITS, self._notice_once)
        seen = ((view, crowds.complete(view, found)) for view, found in self._run(frames, look))
        return Joiner(self.tiling, self.threshold, least, self.nms_iou, across_classes=True)(seen)

    def candidates(self, samples: Iterable[Sample]) -> Iterator[Detections]:
        """What is scored: each view's best pairs of query and class, after class-wise NMS."""
        return self.candidates_in(map(_or_raise, self.read(samples)))

    def candidates_in(self, frames: Iterable[Frame]) -> Iterator[Detections]:
        join = Joiner(self.tiling, self.threshold, 0, self.nms_iou, across_classes=False)
        return join(self._run(frames, partial(self._look, ranking=best_pairs)))

    def _run(self, frames: Iterable[Frame], look: Look) -> Iterator[tuple[View, Detections]]:
        def run(views: list[View]) -> Iterator[tuple[View, Detections]]:
            return zip(views, look(views), strict=True)

        batches = self._batches(iter(frames))
        if self.device.type == "cpu":
            return chain.from_iterable(map(run, batches))
        # A GPU takes the next batch while the host deals with the boxes of this one.
        ahead = run_ahead(run, batches, self.device, 1, model_thread(self.device))
        return chain.from_iterable(ahead)

    def _batches(self, frames: Iterator[Frame]) -> Iterator[list[View]]:
        # A batch of views never spans two batches of frames, which ranks share out in validation.
        for first in frames:
            group = chain([first], islice(frames, self.batch - 1))
            views = chain.from_iterable(map(self._views, group))
            while batch := list(islice(views, self.batch)):
                yield batch

    def _views(self, frame: Frame) -> Iterator[View]:
        self._used_tiles |= frame.detail is not None
        if frame.detail is not None and self.tiling.adaptive:
            self._notice_once(
                "Some frames are larger than the training images, so they are also read in "
                f"tiles of {self.tiling.side:,} px, and the scale that finds the most is used. "
                "--tile sets the side, and 0 turns them off."
            )
        return frame.views(self.tiling)

    def _look(self, views: list[View], ranking: Ranking) -> list[Detections]:
        pixels = torch.stack([view.pixels for view in views])
        if hasattr(self.runner, "ranked"):
            rows = self.runner.ranked(pixels, ranking)
        else:
            rows = ranked_rows(self.runner(pixels), ranking).numpy(force=True)
        return [
            Detections(view.place(one[:, :4]), one[:, 4], one[:, 5].astype(np.int64), self.classes)
            for view, one in zip(views, rows, strict=True)
        ]

    def _notice_once(self, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            notice(message)


def _or_raise(frame: Frame | UserError) -> Frame:
    if isinstance(frame, UserError):
        raise frame
    return frame
