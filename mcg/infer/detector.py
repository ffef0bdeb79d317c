"""A trained model that takes images and returns boxes in their own pixels."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, overload

import numpy as np
import torch

from mcg.console import notice
from mcg.data.detections import Detections
from mcg.data.sample import Classes, Sample
from mcg.errors import UserError
from mcg.infer.crowds import SPLITS, Crowds, Look
from mcg.infer.device import choose_device
from mcg.infer.frames import Frame, ImageLike, View, read_ahead
from mcg.infer.outputs import Ranking, best_classes, best_pairs, ranked_boxes
from mcg.infer.runner import Runner
from mcg.infer.seams import TRUSTED, Seen, merge
from mcg.infer.tiles import Tiling
from mcg.model.config import Size
from mcg.model.weights import Weights

if TYPE_CHECKING:
    from mcg.infer.exported import Exported

Key = tuple[int, int, int]  # a view's frame: its number, width and height


class Detector:
    """`Detector.load("runs/first")("photo.jpg")` gives that photo's `Detections`."""

    def __init__(
        self,
        weights: "Weights | Exported",
        size: Size | str | int | None = None,
        device: str | None = None,
        tile: int | None = None,
    ) -> None:
        self.size = Size.parse(size or weights.size)
        self.classes = Classes(weights.class_names, weights.class_ids)
        self.threshold = weights.threshold
        self.tile, self.tiling = tile, Tiling.choose(weights.at(self.size), tile)
        self.runner: Runner | Exported
        if isinstance(weights, Weights):
            self.device = choose_device(device)
            self.runner = Runner(weights.model, self.device)
        elif self.size == weights.size and device in (None, "cpu"):
            self.device, self.runner = torch.device("cpu"), weights
        else:
            raise UserError(
                f"an ONNX file runs here on the CPU, at the size it was exported at "
                f"({weights.size}). For another size or device, use the weights."
            )
        pixels = self.size.height * self.size.width
        # On a CPU, batches only pay while their maps stay in the cache.
        self.batch = min(32, max(1, (2**18 if self.device.type == "cpu" else 2**24) // pixels))
        self._used_tiles = False
        self._notices: set[str] = set()

    @classmethod
    def load(
        cls,
        weights: Path | str,
        size: Size | str | int | None = None,
        device: str | None = None,
        tile: int | None = None,
    ) -> "Detector":
        """Open a run folder, a weights file or an ONNX file from `mcg export`.

        By default it runs at the size it was trained at, on tiles where a whole frame would show
        objects far smaller than training did. `tile` is a tile's side in pixels, or 0 for none.
        """
        path = Path(weights).expanduser()
        if path.suffix != ".onnx":
            return cls(Weights.load(path), size, device, tile)
        from mcg.infer.exported import Exported

        return cls(Exported.load(path), size, device, tile)

    @property
    def setting(self) -> str:
        """What a score must name: the input size, and the tiles if any image has had them."""
        return f"{self.size}, tiles of {self.tiling.side}" if self._used_tiles else str(self.size)

    @overload
    def __call__(
        self, images: list[ImageLike], threshold: float | None = None
    ) -> list[Detections]: ...
    @overload
    def __call__(self, images: ImageLike, threshold: float | None = None) -> Detections: ...
    def __call__(
        self, images: ImageLike | Sequence[ImageLike], threshold: float | None = None
    ) -> Detections | list[Detections]:
        """Detect in one image or in several: paths, PIL images, RGB arrays or tensors.

        `threshold` is the lowest score kept. By default it is the one that validation found best.
        """
        if isinstance(images, ImageLike) and getattr(images, "ndim", 0) != 4:
            return next(self.stream([images], threshold))
        return list(self.stream(images, threshold))  # type: ignore[arg-type]

    def stream(
        self, images: Iterable[ImageLike], threshold: float | None = None
    ) -> Iterator[Detections]:
        """As a call, but one image's result at a time, in bounded memory."""
        return self.detect(map(Future.result, self.read(images)), threshold)

    def read(self, images: Iterable[ImageLike | Sample]) -> Iterator[Future[Frame]]:
        return read_ahead(images, self.size, self.device, self.tiling, 2 * self.batch)

    def detect(
        self, frames: Iterable[Frame], threshold: float | None = None
    ) -> Iterator[Detections]:
        """Each query's best class, where it scores `threshold` or more."""
        least = self.threshold if threshold is None else threshold
        once = partial(self._look, ranking=best_classes)
        crowds = Crowds(once, self.threshold, 0 if self.tile == 0 else SPLITS, self._notice_once)

        def look(views: list[View]) -> Iterator[Detections]:
            for found in map(crowds.complete, views, once(views)):
                yield found[found.scores >= TRUSTED * least]  # a weaker piece may complete a box

        return (found[found.scores >= least] for found in self._run(frames, look))

    def candidates(self, samples: Iterable[Sample]) -> Iterator[Detections]:
        """What is scored: each view's best pairs of query and class, as many as it has queries."""
        frames = map(Future.result, self.read(samples))
        return self._run(frames, partial(self._look, ranking=best_pairs))

    def _run(self, frames: Iterable[Frame], look: Look) -> Iterator[Detections]:
        frames = iter(frames)
        # A batch of views never spans two batches of frames, which ranks share out in validation.
        for first in frames:
            views = self._views(chain([first], islice(frames, self.batch - 1)))
            for (_, *size), group in groupby(self._in_batches(views, look), key=itemgetter(0)):
                whole, *tiles = (seen for _, seen in group)
                found = merge(tiles, whole) if tiles else whole.found
                found = Seen(np.array([0, 0, *size]), found).clipped().found
                yield replace(found, xyxy=found.xyxy.astype(np.float32))

    def _views(self, frames: Iterable[Frame]) -> Iterator[tuple[Key, View]]:
        for number, frame in enumerate(frames):
            self._used_tiles |= frame.detail is not None
            if frame.detail is not None and self.tile is None and self.tiling.above:
                self._notice_once(
                    f"Frames longer than {self.tiling.above:,} px would show objects far smaller "
                    f"than training did, so they get tiles of {self.tiling.side:,} px too. "
                    "--tile sets the side, and 0 turns them off."
                )
            for view in frame.views(self.tiling.side):
                yield (number, frame.width, frame.height), view

    def _in_batches(
        self, views: Iterator[tuple[Key, View]], look: Look
    ) -> Iterator[tuple[Key, Seen]]:
        while batch := list(islice(views, self.batch)):
            for (key, view), found in zip(batch, look([view for _, view in batch]), strict=True):
                yield key, Seen(view.window, found)

    def _look(self, views: list[View], ranking: Ranking) -> Iterator[Detections]:
        predictions = self.runner(torch.stack([view.pixels for view in views]))
        outputs = ranked_boxes(predictions, ranking(predictions.logits))
        arrays = (tensor.cpu().numpy() for tensor in outputs)
        for view, shares, scores, labels in zip(views, *arrays, strict=True):
            yield Detections(view.place(shares), scores, labels, self.classes)

    def _notice_once(self, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            notice(message)
