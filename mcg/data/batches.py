"""Training batches of fixed shapes, each a function of the seed and the step alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from mcg.data.loading.augment import MOST_IGNORED, Augmented, Augmenter
from mcg.data.loading.augment_group import GROUP, Group, Grouping
from mcg.data.loading.augmentation import Augmentation
from mcg.data.loading.drawing import Drawing
from mcg.data.loading.order import SampleOrder, StreamOrder
from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.images.nvjpeg import decode_jpegs

SMALLEST_PADDING = 32
USUAL_GROUPING = Grouping(2 * GROUP)


class Targets(NamedTuple):
    """Objects in random order, padded to a power of two so that few shapes occur."""

    labels: Tensor  # (B, T)
    cxcywh: Tensor  # (B, T, 4), as fractions of the input
    counts: Tensor  # (B,)
    noise: Tensor  # (B, denoising slots, 6), uniform in 0..1
    ignored: Tensor  # (B, MOST_IGNORED, 4) xyxy fractions: unlabelled regions, padded with zeros


class Batch(NamedTuple):
    pixels: Tensor  # (B, H, W, 3) uint8
    colour: Tensor  # (B, 3, 3)
    labels: Tensor
    cxcywh: Tensor
    counts: Tensor
    noise: Tensor
    ignored: Tensor

    @property
    def targets(self) -> Targets:
        return Targets(*self[2:])

    def images(self) -> Tensor:
        """(B, 3, H, W) in 0..1, with the colour jitter applied."""
        jittered = self.pixels.flatten(1, 2).to(self.colour.dtype) @ (self.colour.mT / 255)
        return jittered.clamp_(0, 1).view(self.pixels.shape).permute(0, 3, 1, 2)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


@dataclass
class Unpainted:
    """A batch that travels as JPEGs, which the device decodes and paints."""

    batch: Batch  # with no pixels
    inputs: list[Drawing | Tensor]  # a worker has painted those with any other kind of image

    def pin_memory(self) -> "Unpainted":
        return Unpainted(Batch(*(tensor.pin_memory() for tensor in self.batch)), self.inputs)

    def to(self, device: torch.device) -> Batch:
        drawings = [one for one in self.inputs if not isinstance(one, Tensor)]
        files = {picture: picture.sample.image for one in drawings for picture in one.pictures()}
        decoded = decode_jpegs(files, device) if device.type == "cuda" else {}
        decoded |= {picture: picture.pixels.to(device) for picture in files.keys() - decoded}
        painted = [
            one.to(device) if isinstance(one, Tensor) else one.paint(decoded.__getitem__)
            for one in self.inputs
        ]
        pixels = torch.stack([one.permute(1, 2, 0) for one in painted])
        return self.batch.to(device)._replace(pixels=pixels)


class _Boxes(NamedTuple):
    xyxy: np.ndarray
    labels: np.ndarray
    ignored_xyxy: np.ndarray


class Request(NamedTuple):
    positions: range  # in the sample order
    unmixed: bool = False
    samples: Mapping[int, Sample] = {}  # by position; any other is read when it is needed


@dataclass
class Batches(Dataset[Batch | Unpainted | UserError]):
    """Decodes and augments. A batch that cannot be made comes as its error."""

    split: Split
    order: SampleOrder | StreamOrder
    size: Size
    augmentation: Augmentation
    denoising_slots: int
    grouping: Grouping = USUAL_GROUPING
    for_gpu: bool = False  # whether to leave the pixels to the device

    def __getitem__(self, request: Request | UserError) -> Batch | Unpainted | UserError:
        try:
            return request if isinstance(request, UserError) else self._batch(request)
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback

    def _batch(self, request: Request) -> Batch | Unpainted:
        count = 0 if self.for_gpu else len(request.positions)
        pixels = torch.empty(count, self.size.height, self.size.width, 3, dtype=torch.uint8)
        views, generators, colours = [], [], []
        inputs: list[Drawing | Tensor] = []
        for number, (view, rng, colour) in enumerate(self._inputs(request)):
            if not self.for_gpu:
                pixels[number] = view.pixels.permute(1, 2, 0)
            elif all(picture.encoded_size for picture in view.drawing.pictures()):
                inputs.append(view.drawing)
            else:
                inputs.append(view.pixels)
            views.append(_Boxes(*view[1:]))  # without its drawing, which holds decoded images
            generators.append(rng)
            colours.append(colour)
        batch = Batch(
            pixels, torch.tensor(np.stack(colours)).float(), *self._targets(views, generators)
        )
        return Unpainted(batch, inputs) if self.for_gpu else batch

    def _targets(self, views: list[_Boxes], generators: list[np.random.Generator]) -> Targets:
        sides = self.size.width, self.size.height

        counts = [len(view.labels) for view in views]
        padded = 1 << (max(SMALLEST_PADDING, *counts) - 1).bit_length()
        labels, cxcywh = np.zeros((len(views), padded), np.int64), np.zeros((len(views), padded, 4))
        ignored = np.zeros((len(views), MOST_IGNORED, 4))
        for i, (view, rng) in enumerate(zip(views, generators, strict=True)):
            shuffled = rng.permutation(counts[i])
            corners = view.xyxy[shuffled].reshape(-1, 2, 2) / sides
            ignored[i, : len(view.ignored_xyxy)] = view.ignored_xyxy / (sides * 2)
            labels[i, : counts[i]] = view.labels[shuffled]
            cxcywh[i, : counts[i]] = np.hstack([corners.mean(1), corners[:, 1] - corners[:, 0]])
        noise = np.stack([rng.random((self.denoising_slots, 6)) for rng in generators])
        return Targets(
            torch.from_numpy(labels),
            torch.from_numpy(cxcywh).float(),
            torch.tensor(counts),
            torch.from_numpy(noise).float(),
            torch.from_numpy(ignored).float(),
        )

    def _inputs(
        self, request: Request
    ) -> Iterator[tuple[Augmented, np.random.Generator, np.ndarray]]:
        """Each position's input, random numbers and colour matrix. One group is held at a time."""
        for members, positions in groupby(request.positions, self.grouping.members):
            group = self._group(members, request)
            for position in positions:
                augment = Augmenter(group, np.random.default_rng([self.order.seed, 2, position]))
                yield augment(members.index(position)), augment.rng, augment.colour_matrix()

    def _group(self, members: list[int], request: Request) -> Group:
        def read(member: int) -> Sample:
            position = members[member]
            return request.samples.get(position) or self.split[self.order[position]]

        settings = self.augmentation.at(members[0] / len(self.split))
        settings = settings.unmixed() if request.unmixed else settings
        return Group(read, settings, self.size, len(members), self.for_gpu)
