"""The images that are mixed with one another, so that mixing reads and decodes nothing extra."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mcg.data.loading.augmentation import Augmentation
from mcg.data.loading.order import parts, power_of_two
from mcg.data.sample import Sample
from mcg.geometry.size import Size
from mcg.images.decode import read_header
from mcg.images.pixels import GREY, load_pixels

GROUP = 8  # images, as a rule: enough for a blend of two mosaics
LARGE = 16  # times the input's area. So large a still is mixed with other crops of itself.
IGNORED = -1  # the label of a region whose objects are not labelled

Region = Sequence[int]  # xyxy


@dataclass(frozen=True)
class Grouping:
    """Which positions of a run form a group: neighbouring slots of a batch.

    Groups do not depend on the number of ranks. They are cut as ranks cut a batch, so that a rank
    seldom needs another's images. In a small batch, a group spans several steps instead.
    """

    batch: int

    @cached_property
    def _columns(self) -> list[range]:
        return parts(self.batch, min(self.batch, max(2, power_of_two(self.batch // GROUP))))

    @property
    def steps(self) -> int:
        width = self.batch // len(self._columns)
        return 1 if width >= GROUP // 2 else GROUP // width

    def slots_for(self, slots: range) -> range:
        """`slots`, and those that share a group with them."""
        first, last = (next(c for c in self._columns if s in c) for s in (slots[0], slots[-1]))
        return range(first.start, last.stop)

    def members(self, position: int) -> list[int]:
        step, slot = divmod(position, self.batch)
        first, slots = step - step % self.steps, self.slots_for(range(slot, slot + 1))
        return [s * self.batch + one for s in range(first, first + self.steps) for one in slots]


@dataclass(eq=False)
class Picture:
    """A sample, decoded when it is first shown."""

    sample: Sample
    settings: Augmentation
    size: Size
    for_gpu: bool = False  # whether to leave it encoded, if the GPU can decode it

    def __post_init__(self) -> None:
        sample = self.sample
        self.original = np.array([sample.width, sample.height])
        filling = np.array([self.size.width, self.size.height])
        self.base = self.original if self.settings.native else filling  # its size at zoom 1
        self.large = bool(self.base.prod() > LARGE * filling.prod())
        regions = sample.untrained_xyxy
        corners = np.concatenate([sample.xyxy, regions]).reshape(-1, 2, 2)
        self.corners = corners.clip(0, self.original) / self.original  # as fractions of the image
        self.labels = np.concatenate([sample.labels, np.full(len(regions), IGNORED)])
        self.encoded_size: tuple[int, int] | None = None  # if it is left to the GPU
        if self.for_gpu and not self.settings.blank_ignored:
            header = read_header(sample.image, sample.place)
            small = math.prod(header.size) <= LARGE * filling.prod()
            if small and header.is_plain_jpeg(sample.pixel_rule):
                self.encoded_size = header.size

    @property
    def stored(self) -> NDArray[np.int64]:
        """The width and height of its pixels."""
        return np.array(self.encoded_size or self.pixels.shape[:0:-1])

    @cached_property
    def pixels(self) -> Tensor:
        """(3, h, w), detailed enough for the largest zoom."""
        width, height = (
            self.encoded_size or np.ceil(self.base * self.settings.zoom[1]).astype(int).tolist()
        )
        sample = self.sample
        pixels = load_pixels(sample.image, sample.place, (width, height), sample.pixel_rule)
        if self.settings.blank_ignored:
            scale = np.array([pixels.shape[2], pixels.shape[1]]) / self.original
            for box in (self.sample.ignored_xyxy * np.tile(scale, 2)).clip(0).round():
                window(pixels, box.astype(int).tolist())[...] = GREY
        return pixels


@dataclass
class Group:
    """`read` gives a member's sample. Only those that an input needs are read."""

    read: Callable[[int], Sample]
    settings: Augmentation
    size: Size
    count: int = GROUP
    for_gpu: bool = False
    _pictures: dict[int, Picture] = field(default_factory=dict)

    def __getitem__(self, member: int) -> Picture:
        picture = self._pictures.get(member) or Picture(
            self.read(member), self.settings, self.size, self.for_gpu
        )
        if not picture.large:  # a group of these would fill a worker's memory
            self._pictures[member] = picture
        return picture

    def partners(self, member: int, own: Picture, rng: np.random.Generator) -> Iterator[Picture]:
        """Endless: the other members in random order, but for those chosen for a rare class."""
        while own.large:
            yield own
        others = [other for other in range(self.count) if other != member]
        while True:
            for other in rng.permutation(others).tolist():
                if rng.random() < self.settings.rare:
                    other = others[weighted_choice(self._worth[others], rng)]
                yield self[other]

    def rarity(self, labels: NDArray[np.int64]) -> NDArray[np.float64]:
        """Each object's weight, with which every class in the group weighs the same."""
        return 1 / self._counts[labels]

    @cached_property
    def _labels(self) -> list[NDArray[np.int64]]:
        return [self[member].sample.labels for member in range(self.count)]

    @cached_property
    def _counts(self) -> NDArray[np.int64]:
        return np.bincount(np.concatenate(self._labels))

    @cached_property
    def _worth(self) -> NDArray[np.float64]:
        return np.array([self.rarity(labels).max(initial=1e-3) for labels in self._labels])


def weighted_choice(weights: NDArray[np.float64], rng: np.random.Generator) -> int:
    bounds = weights.cumsum()
    return int(bounds.searchsorted(rng.random() * bounds[-1]))


def window(pixels: Tensor, xyxy: Region) -> Tensor:
    left, top, right, bottom = xyxy
    return pixels[:, top:bottom, left:right]
