"""Decodes images and brings them to the input size on the device, in groups, ahead of the model."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.images.nvjpeg import decode_jpegs
from mcg.images.pixel_rule import AS_IT_IS, PixelRule
from mcg.images.pixels import load_pixels, resize
from mcg.infer.sources import ImageLike, Source, open_source
from mcg.infer.tiling.frames import Frame, padded
from mcg.infer.tiling.tiles import Tiling
from mcg.runtime.device import run_ahead
from mcg.runtime.parallel import parallel_map

GROUP_PIXELS = 2**25  # 100 MB; a group is closed once it has so many

Group = list[Source | UserError]


@dataclass(frozen=True)
class Reader:
    size: Size
    device: torch.device
    tiling: Tiling
    batch: int  # the most images in a group
    rule: PixelRule = AS_IT_IS

    def __call__(self, images: Iterable[ImageLike | Sample]) -> Iterator[Frame | UserError]:
        """An image that cannot be read comes as its error, so that the rest can go on."""
        threads = 1 if self.device.type == "cpu" else 2
        groups = run_ahead(self._read, self._groups(images), self.device, threads)
        return chain.from_iterable(groups)

    def _groups(self, images: Iterable[ImageLike | Sample]) -> Iterator[Group]:
        group, pixels = Group(), 0
        for image in images:
            try:
                group.append(source := open_source(image, self.rule))
                pixels += source.width * source.height
            except UserError as error:
                group.append(UserError(str(error)))  # without all that its traceback holds
            if len(group) == self.batch or pixels >= GROUP_PIXELS:
                yield group
                group, pixels = [], 0
        if group:
            yield group

    def _read(self, group: Group) -> list[Frame | UserError]:
        sources = {i: one for i, one in enumerate(group) if isinstance(one, Source)}
        results: dict[int, Frame | UserError] = {
            i: one for i, one in enumerate(group) if isinstance(one, UserError)
        }
        alike: dict[tuple[torch.Size, tuple[int, int]], dict[int, Tensor]] = defaultdict(dict)
        for i, pixels in self._decode(sources).items():
            if isinstance(pixels, UserError):
                results[i] = pixels
            else:
                filled = self.tiling.filled(sources[i].width, sources[i].height)
                alike[pixels.shape, filled][i] = pixels.to(self.device)
        # One resize for each shape: a GPU would wait for a host that launched one for each image.
        for (_, filled), images in alike.items():
            parts = [pixels[None] for pixels in images.values()]
            joined = torch.cat(parts) if len(parts) > 1 else parts[0]
            wholes = resize(joined, *filled[::-1])
            wholes = padded(wholes, self.size.height, self.size.width, self.tiling.copies)
            wholes = wholes.permute(0, 2, 3, 1)
            for (i, pixels), whole in zip(images.items(), wholes, strict=True):
                detail = pixels if self._gets_tiles(sources[i]) else None
                results[i] = Frame(whole, sources[i].width, sources[i].height, detail, filled)
        return [results[i] for i in range(len(group))]

    def _decode(self, sources: dict[int, Source]) -> dict[int, Tensor | UserError]:
        plain = {
            i: source.content
            for i, source in sources.items()
            if source.plain_jpeg and not isinstance(source.content, Tensor)
        }
        done = decode_jpegs(plain, self.device) if self.device.type == "cuda" else {}
        rest = {i: source for i, source in sources.items() if i not in done}
        return dict(zip(rest, parallel_map(self._on_host, rest.values()), strict=True)) | done

    def _on_host(self, source: Source) -> Tensor | UserError:
        if isinstance(source.content, Tensor):
            return source.content
        needed = self.tiling.filled(source.width, source.height)
        if self._gets_tiles(source):
            x, y = (self.size.width, self.size.height) / self.tiling.shape(self.tiling.side)
            needed = math.ceil(source.width * x), math.ceil(source.height * y)
        try:
            return load_pixels(source.content, source.name, needed, self.rule)
        except UserError as error:
            return UserError(str(error))

    def _gets_tiles(self, source: Source) -> bool:
        return bool(self.tiling.sides(source.width, source.height))
