"""Images in any form, brought to the network's input size on its device, whole or in tiles."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mcg.data.augment import GREY
from mcg.data.images import Header, image_size, load_image, read_header, to_rgb
from mcg.data.pixels import resize, to_tensor
from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.infer.device import side_stream
from mcg.infer.tiles import NO_TILES, Tiling, grid
from mcg.model.config import Size

ImageLike = str | Path | bytes | Image.Image | np.ndarray | Tensor

PIXELS_AHEAD = 2**27  # 400 MB


class View(NamedTuple):
    """One input of the network."""

    pixels: Tensor  # (H, W, 3) uint8
    window: NDArray[np.floating]  # xyxy: what it shows, in pixels of the original
    overview: bool = False  # tiles follow, so only its large objects count

    def place(self, shares: NDArray[np.floating]) -> NDArray[np.floating]:
        """xyxy as shares of the input, to pixels of the original."""
        start, end = np.tile(self.window[:2], 2), np.tile(self.window[2:], 2)
        return start + shares * (end - start)


class Frame(NamedTuple):
    pixels: Tensor  # (H, W, 3) uint8: all of it, at the input size
    width: int  # of the original image, upright
    height: int
    detail: Tensor | None = None  # (3, h, w): what its tiles are cut from, if it gets any

    def views(self, tile: int) -> Iterator[View]:
        """The whole frame, then its tiles. A frame that fits one tile gives only that."""
        whole = View(self.pixels, np.array([0.0, 0.0, self.width, self.height]))
        if self.detail is None:
            yield whole
            return
        height, width = self.pixels.shape[:2]
        stored = np.array([self.detail.shape[2], self.detail.shape[1]])
        sides = np.array([width, height]) * tile / max(width, height) * stored / whole.window[2:]
        windows = grid(*stored, *sides.round().clip(1).astype(int))
        if len(windows) > 1:
            yield whole._replace(overview=True)
        for window in windows:
            left, top, right, bottom = window.tolist()
            part = self.detail[:, top:bottom, left:right]
            # As in training, grey fills what a small image leaves of a tile.
            missing = 0, right - left - part.shape[2], 0, bottom - top - part.shape[1]
            part = F.pad(part, missing, value=GREY) if any(missing) else part
            original = window * np.tile(whole.window[2:], 2) / np.tile(stored, 2)
            yield View(resize(part, height, width).permute(1, 2, 0), original)


def read_frame(
    image: ImageLike | Sample, size: Size, device: torch.device, tiling: Tiling = NO_TILES
) -> Frame:
    source, name = (image.image, image.name) if isinstance(image, Sample) else (image, "image")
    source = Path(source) if isinstance(source, str) else source
    if isinstance(source, Path | bytes):
        header = read_header(source, name)
        # A shard may hold a reduced copy, but boxes belong in the original's pixels.
        width, height = (image.width, image.height) if isinstance(image, Sample) else header.size
        needed = size.width, size.height
        if max(width, height) > tiling.above:
            zoom = max(needed) / tiling.side
            needed = math.ceil(width * zoom), math.ceil(height * zoom)
        pixels = _decode(source, name, header, needed, device)
    else:
        pixels = _from_memory(source)
        height, width = pixels.shape[1:]
    pixels = pixels.to(device)
    whole = resize(pixels, size.height, size.width).permute(1, 2, 0)
    return Frame(whole, width, height, pixels if max(width, height) > tiling.above else None)


def read_ahead(
    images: Iterable[ImageLike | Sample],
    size: Size,
    device: torch.device,
    tiling: Tiling,
    count: int,
) -> Iterator[Future[Frame]]:
    """Decode up to `count` images on other threads while the model runs."""
    pending: deque[tuple[Future[Frame], int]] = deque()
    threads = 1 if device.type == "cpu" else min(8, os.cpu_count() or 1)
    # The threads' work on a GPU must come in order with the caller's.
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    join_stream = partial(torch.cuda.set_stream, stream) if stream is not None else None
    with ThreadPoolExecutor(threads, initializer=join_stream) as pool:
        for image in images:
            pending.append((pool.submit(read_frame, image, size, device, tiling), _area(image)))
            while len(pending) > count or sum(area for _, area in pending) > PIXELS_AHEAD:
                yield pending.popleft()[0]
        while pending:
            yield pending.popleft()[0]


def _area(image: ImageLike | Sample) -> int:
    if isinstance(image, Sample | Image.Image):
        return image.width * image.height
    if isinstance(image, np.ndarray | Tensor):
        return math.prod(image.shape) // 3
    try:
        return math.prod(image_size(image if isinstance(image, bytes) else Path(image)))
    except UserError:  # reading it will say so, in its turn
        return 0


def _decode(
    source: Path | bytes, name: str, header: Header, needed: tuple[int, int], device: torch.device
) -> Tensor:
    if device.type == "cuda" and header.extension == "jpg" and header.orientation == 1:
        content = source if isinstance(source, bytes) else source.read_bytes()
        # nvJPEG pads a cut-off file without a word, and refuses some kinds that Pillow reads.
        if content.endswith(b"\xff\xd9") and header.mode in ("RGB", "L"):
            with suppress(RuntimeError, ImportError):  # torchvision plans to drop its decoders
                return _decode_on_gpu(content, device)
    return to_tensor(load_image(source, name, needed))


def _decode_on_gpu(content: bytes, device: torch.device) -> Tensor:
    from torchvision.io import ImageReadMode, decode_jpeg

    # nvJPEG writes at once, without waiting for the current stream. Memory taken from that stream
    # could be an earlier image's, freed but still to be read.
    user, idle = torch.cuda.current_stream(device), side_stream(device, "decoding")
    with torch.cuda.stream(idle):
        encoded = torch.frombuffer(bytearray(content), dtype=torch.uint8)
        pixels = decode_jpeg(encoded, ImageReadMode.RGB, device)
    user.wait_stream(idle)
    pixels.record_stream(user)
    return pixels


def _from_memory(image: Image.Image | np.ndarray | Tensor) -> Tensor:
    """Arrays are (H, W, channels) and tensors (channels, H, W), unless only the other fits."""
    if isinstance(image, Image.Image):
        return to_tensor(to_rgb(image))
    is_array = isinstance(image, np.ndarray)
    pixels = torch.from_numpy(np.array(image)) if isinstance(image, np.ndarray) else image.detach()
    if pixels.dim() == 2:
        pixels = pixels[None]
    elif pixels.dim() == 3:
        first, last = (side in (1, 3, 4) for side in pixels.shape[::2])
        pixels = pixels.permute(2, 0, 1) if last and (is_array or not first) else pixels
    if pixels.dim() != 3 or len(pixels) not in (1, 3, 4) or pixels.numel() == 0:
        raise UserError(f"shape {tuple(image.shape)}: expected a grey, RGB or RGBA image.")
    if pixels.is_floating_point() and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels * 255).round().to(torch.uint8)
    if pixels.dtype != torch.uint8:
        raise UserError(f"{image.dtype} pixels: expected uint8, or floats from 0 to 1.")
    return pixels[:3].expand(3, -1, -1)
