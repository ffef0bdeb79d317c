"""A trained model that takes images and returns boxes in their own pixels."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar, overload

import numpy as np
import torch
from torch import Tensor

from mcg.data.detections import Detections
from mcg.data.sample import Classes, Sample
from mcg.infer.device import choose_device
from mcg.infer.frames import Frame, ImageLike, read_frame, read_sample
from mcg.infer.runner import Runner
from mcg.model.config import Size
from mcg.model.heads import Predictions
from mcg.model.weights import Weights

T = TypeVar("T")
R = TypeVar("R")
Selector = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


class Detector:
    """`Detector.load("runs/first")("photo.jpg")` gives that photo's `Detections`."""

    def __init__(
        self, weights: Weights, size: Size | str | int | None = None, device: str | None = None
    ) -> None:
        self.size = Size.parse(size or weights.size)
        self.classes = Classes(weights.class_names, weights.class_ids)
        self.threshold = weights.threshold
        self.device = choose_device(device)
        pixels = self.size.height * self.size.width
        # On a CPU, batches only pay while their maps stay in the cache.
        self.batch = min(32, max(1, (2**18 if self.device.type == "cpu" else 2**24) // pixels))
        self.runner = Runner(weights.model, self.device)

    @classmethod
    def load(
        cls, weights: Path | str, size: Size | str | int | None = None, device: str | None = None
    ) -> "Detector":
        """Open a run folder or weights file. By default it runs at the size it was trained at."""
        return cls(Weights.load(weights), size, device)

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
        return self.detect(self.read_ahead(images, read_frame), threshold)

    def detect(
        self, frames: Iterable[Frame], threshold: float | None = None
    ) -> Iterator[Detections]:
        """Each query's best class, where it scores `threshold` or more."""
        least = self.threshold if threshold is None else threshold
        return (found[found.scores >= least] for found in self._run(frames, _best_classes))

    def candidates(self, samples: Iterable[Sample]) -> Iterator[Detections]:
        """What is scored: the best pairs of query and class, as many as there are queries."""
        return self._run(self.read_ahead(samples, read_sample), _best_pairs)

    def read_ahead(
        self, items: Iterable[T], read: Callable[[T, Size, torch.device], R]
    ) -> Iterator[R]:
        """Decode on other threads while the model runs."""
        pending: deque[Future[R]] = deque()
        threads = 1 if self.device.type == "cpu" else min(8, os.cpu_count() or 1)
        # The threads' work on a GPU must come in order with the caller's.
        stream = torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None
        join_stream = partial(torch.cuda.set_stream, stream) if stream is not None else None
        with ThreadPoolExecutor(threads, initializer=join_stream) as pool:
            for item in items:
                pending.append(pool.submit(read, item, self.size, self.device))
                if len(pending) > 2 * self.batch:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _run(self, frames: Iterable[Frame], select: Selector) -> Iterator[Detections]:
        frames = iter(frames)
        while batch := list(islice(frames, self.batch)):
            predictions = self.runner(torch.stack([frame.pixels for frame in batch]))
            for frame, *found in zip(batch, *_selected(predictions, select), strict=True):
                cxcywh, scores, labels = found
                corners = cxcywh[:, None, :2] + cxcywh[:, None, 2:] * [[-0.5], [0.5]]
                xyxy = (corners.clip(0, 1) * (frame.width, frame.height)).reshape(-1, 4)
                yield Detections(xyxy.astype(np.float32), scores, labels, self.classes)


def _selected(predictions: Predictions, select: Selector) -> list[np.ndarray]:
    logits, queries, labels = select(predictions.logits)
    cxcywh = predictions.cxcywh.take_along_dim(queries[..., None], 1)
    return [tensor.cpu().numpy() for tensor in (cxcywh, logits.sigmoid(), labels)]


def _best_classes(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    best, labels = logits.max(2)
    best, queries = best.sort(descending=True, stable=True)
    return best, queries, labels.gather(1, queries)


def _best_pairs(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    _, queries, classes = logits.shape
    best, pairs = logits.flatten(1).topk(queries)
    return best, pairs // classes, pairs % classes
