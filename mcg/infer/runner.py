"""Runs the folded model. On a GPU: in half precision, replayed from CUDA graphs."""

from collections import OrderedDict
from collections.abc import Callable
from threading import Lock

import torch
from torch import Tensor

from mcg.model.folding import fold
from mcg.model.heads import Predictions
from mcg.model.rtdetr import RTDETR
from mcg.runtime.console import notice
from mcg.runtime.cuda_graph import capture
from mcg.runtime.device import side_stream

MOST_GRAPHS = 6  # batches are padded to a power of two, so this covers 1 to 32 at one size

Forward = Callable[[Tensor], Predictions]


class Runner:
    def __init__(
        self, model: RTDETR, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        self.device, self._unfolded = device, model
        self._graphs: OrderedDict[tuple[int, ...], Forward | None] = OrderedDict()
        self._lock = Lock()  # a graph has one set of buffers
        self._fold(dtype or (torch.float16 if device.type == "cuda" else torch.float32))

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Predictions:
        """pixels: (B, H, W, 3) uint8, on the device."""
        with self._lock:
            predictions = self._run(pixels)
            if self.dtype == torch.float16 and not predictions.logits.isfinite().all():
                notice("These weights overflow half precision, so they now run in float32.")
                self._fold(torch.float32)
                return self._run(pixels)
            return predictions

    def forward(self, pixels: Tensor) -> Predictions:
        with torch.autocast(self.device.type, enabled=False):  # the caller's is not for this model
            return self.model(pixels.permute(0, 3, 1, 2).to(self.dtype) / 255)

    def _fold(self, dtype: torch.dtype) -> None:
        self._graphs.clear()
        with torch.autocast(self.device.type, enabled=False):
            self.dtype, self.model = dtype, fold(self._unfolded, self.device, dtype)

    def _run(self, pixels: Tensor) -> Predictions:
        if self.device.type != "cuda":
            return self.forward(pixels)
        shape = (1 << (len(pixels) - 1).bit_length(), *pixels.shape[1:])
        with torch.cuda.device(self.device):
            if shape not in self._graphs:
                if len(self._graphs) == MOST_GRAPHS:
                    self._graphs.popitem(last=False)
                self._graphs[shape] = _record(self.forward, pixels.new_zeros(shape))
            self._graphs.move_to_end(shape)
            return (self._graphs[shape] or self.forward)(pixels)


def _record(forward: Forward, static: Tensor) -> Forward | None:
    """`forward` as a graph, for batches up to the size of `static`. None if it cannot be one."""
    stream = side_stream(static.device, "recording")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        forward(static)  # libraries set themselves up, which a graph cannot record
        graph = capture(forward, [static], "The model")
    if graph is None:
        return None
    return lambda pixels: Predictions(*(part[: len(pixels)].clone() for part in graph(pixels)))
