"""Runs the folded model. On a GPU: in half precision, replayed from CUDA graphs."""

from collections import OrderedDict
from threading import Lock

import torch
from torch import Tensor

from mcg.model.folding import fold
from mcg.model.heads import Predictions
from mcg.model.rtdetr import RTDETR

MOST_GRAPHS = 6  # batches are padded to a power of two, so this covers 1 to 32 at one size


class Runner:
    def __init__(self, model: RTDETR, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.device, self.dtype = device, torch.float16 if self.on_gpu else torch.float32
        self.model = fold(model, device, self.dtype)
        self._graphs: OrderedDict[tuple[int, ...], _Graph] = OrderedDict()
        self._lock = Lock()  # a graph has one set of buffers

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Predictions:
        """pixels: (B, H, W, 3) uint8, on the device."""
        if not self.on_gpu:
            return self.forward(pixels)
        shape = (1 << (len(pixels) - 1).bit_length(), *pixels.shape[1:])
        with self._lock, torch.cuda.device(self.device):
            if shape not in self._graphs:
                if len(self._graphs) == MOST_GRAPHS:
                    self._graphs.popitem(last=False)
                self._graphs[shape] = _Graph(self, pixels.new_zeros(shape))
            self._graphs.move_to_end(shape)
            return self._graphs[shape].replay(pixels)

    def forward(self, pixels: Tensor) -> Predictions:
        with torch.autocast(self.device.type, enabled=False):  # the caller's is not for this model
            return self.model(pixels.permute(0, 3, 1, 2).to(self.dtype) / 255)


class _Graph:
    def __init__(self, runner: Runner, pixels: Tensor) -> None:
        self.pixels, self.graph = pixels, torch.cuda.CUDAGraph()
        # Streams come from small pools. This one is not the pool that the decoding threads use.
        stream = torch.cuda.Stream(priority=-1)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            runner.forward(pixels)  # libraries set themselves up, which a graph cannot record
        torch.cuda.current_stream().wait_stream(stream)
        # Other threads go on decoding images meanwhile.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.predictions = runner.forward(pixels)

    def replay(self, pixels: Tensor) -> Predictions:
        self.pixels[: len(pixels)] = pixels
        self.graph.replay()
        return Predictions(*(tensor[: len(pixels)].clone() for tensor in self.predictions))
