"""Runs the folded model. On a GPU: in half precision, replayed from CUDA graphs."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mcg.infer.outputs import Ranking, ranked_rows
from mcg.model.folding import fold
from mcg.model.heads import Predictions
from mcg.runtime.console import notice
from mcg.runtime.cuda_graph import Graph, capture
from mcg.runtime.device import has_fast_bfloat16, side_stream

MOST_GRAPHS = 6  # batches are padded to a power of two, so this covers 1 to 32 at one size
BFLOAT16_FROM = 5_000_000  # parameters. A narrower model gains too little to be worth the rounding.


class Runner:
    def __init__(
        self, model: nn.Module, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        """`dtype` is the maps'. By default it is the fastest that the device has."""
        self.device, self._unfolded = device, model
        self._graphs: OrderedDict[object, Graph[tuple[Tensor, ...]] | None] = OrderedDict()
        self._lock = Lock()  # a graph has one set of buffers
        self._fold(dtype or _fastest_type(model, device))

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Predictions:
        """pixels: (B, H, W, 3) uint8, on the device."""
        with self._lock:
            outputs = self._run(pixels, None)
            if self.dtype == torch.float16 and not outputs[0].isfinite().all():
                outputs = self._run_in_float32(pixels, None)
            return Predictions(*(tensor.clone() for tensor in outputs))

    @torch.inference_mode()
    def ranked(self, pixels: Tensor, ranking: Ranking) -> NDArray[np.float32]:
        """`ranked_rows` on the host. The ranking is part of the graph, and there is one copy."""
        with self._lock:
            rows = self._run(pixels, ranking)[0].cpu().numpy()
            if self.dtype == torch.float16 and not np.isfinite(rows).all():
                rows = self._run_in_float32(pixels, ranking)[0].cpu().numpy()
            return rows

    def forward(self, pixels: Tensor, ranking: Ranking | None = None) -> tuple[Tensor, ...]:
        with torch.autocast(self.device.type, enabled=False):  # the caller's is not for this model
            predictions = self.model.of_pixels(pixels)
        return predictions if ranking is None else (ranked_rows(predictions, ranking),)

    def _fold(self, dtype: torch.dtype) -> None:
        self._graphs.clear()
        self.dtype, self.model = dtype, fold(self._unfolded, self.device, dtype)

    def _run_in_float32(self, pixels: Tensor, ranking: Ranking | None) -> tuple[Tensor, ...]:
        notice("These weights overflow half precision, so they now run in float32.")
        self._fold(torch.float32)
        return self._run(pixels, ranking)

    def _run(self, pixels: Tensor, ranking: Ranking | None) -> tuple[Tensor, ...]:
        """On a GPU, the next run overwrites the result."""
        if self.device.type != "cuda":
            return self.forward(pixels, ranking)
        shape = (1 << (len(pixels) - 1).bit_length(), *pixels.shape[1:])
        with torch.cuda.device(self.device):
            if (key := (shape, ranking)) not in self._graphs:
                if len(self._graphs) == MOST_GRAPHS:
                    self._graphs.popitem(last=False)
                self._graphs[key] = _capture(
                    partial(self.forward, ranking=ranking), pixels.new_zeros(shape)
                )
            self._graphs.move_to_end(key)
            if (graph := self._graphs[key]) is None:
                return self.forward(pixels, ranking)
            return tuple(output[: len(pixels)] for output in graph(pixels))


def _fastest_type(model: nn.Module, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    wide = sum(parameter.numel() for parameter in model.parameters()) >= BFLOAT16_FROM
    return torch.bfloat16 if wide and has_fast_bfloat16(device) else torch.float32


def _capture(
    forward: Callable[[Tensor], tuple[Tensor, ...]], static: Tensor
) -> Graph[tuple[Tensor, ...]] | None:
    """`forward` as a graph, for batches up to the size of `static`. None if it cannot be one."""
    stream = side_stream(static.device, "recording")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        forward(static)  # libraries set themselves up, which a graph cannot capture
        return capture(forward, [static], "The model")
