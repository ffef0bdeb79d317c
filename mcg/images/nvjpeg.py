"""Decoding JPEGs on the GPU."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import TypeVar

import torch
from torch import Tensor

from mcg.runtime.console import notice
from mcg.runtime.device import side_stream

K = TypeVar("K")

_NVJPEG_FAILED = Event()


def decode_jpegs(files: Mapping[K, Path | bytes], device: torch.device) -> dict[K, Tensor]:
    """Those that nvJPEG decodes correctly, in one call, which lets it use the hardware decoders.

    Each must be upright, and grey or RGB. The caller decodes the rest.
    """
    encoded = {}
    for key, file in files.items():
        with suppress(OSError):  # Pillow will say what is wrong
            content = bytearray(file.read_bytes() if isinstance(file, Path) else file)
            if content.endswith(b"\xff\xd9"):  # nvJPEG pads a cut-off file silently
                encoded[key] = torch.frombuffer(content, dtype=torch.uint8)
    if not encoded:
        return {}
    try:
        return dict(zip(encoded, _nvjpeg(list(encoded.values()), device), strict=True))
    # It refuses some kinds that Pillow reads, and torchvision plans to drop its decoders.
    except (RuntimeError, ImportError) as error:
        if not _NVJPEG_FAILED.is_set():
            _NVJPEG_FAILED.set()
            reason = str(error).partition("\n")[0]
            notice(f"nvJPEG failed, so some images are decoded on the CPU, more slowly: {reason}")
        return {}


def _nvjpeg(encoded: list[Tensor], device: torch.device) -> list[Tensor]:
    from torchvision.io import ImageReadMode, decode_jpeg

    # nvJPEG writes at once, without waiting for the current stream. Memory taken from that stream
    # could be an earlier image's, freed but still to be read.
    user, idle = torch.cuda.current_stream(device), side_stream(device, "decoding")
    with torch.cuda.stream(idle):
        images = decode_jpeg(encoded, ImageReadMode.RGB, device)
    user.wait_stream(idle)
    for pixels in images:
        pixels.record_stream(user)
    return images
