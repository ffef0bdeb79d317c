"""What a results reader yields, and how it finds the image that a result names."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcg.data.sample import Sample
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.eval.tables import Floats, Ints
from mcg.images.decode import IMAGE_SUFFIXES
from mcg.runtime.walk import suffix_of


@dataclass(frozen=True)
class Rows:
    """Results as their files give them, in pixels and in file order, but otherwise unchecked."""

    images: Ints  # (N,) positions in the samples
    xywh: Floats  # (N, 4)
    scores: Floats  # (N,)
    ids: Floats  # (N,) class ids
    place: Callable[[int], str]  # where a row is written
    classes: Classes | None = None  # where the results name their own
    yolo: bool = False
    names: Sequence[str] | None = None  # (N,) where each row names its class


class ImageNames:
    """Finds an image by name, with or without its extension and its leading folders."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._names = [sample.name for sample in samples]
        self._by_whole = {name: image for image, name in enumerate(self._names)}
        self._by_tail = defaultdict(list)
        for image, name in enumerate(self._names):
            for tail in _tails(name)[1:]:
                self._by_tail[tail].append(image)

    def find(self, name: str, place: str) -> int | None:
        spellings = [name.replace("\\", "/")]
        if suffix_of(name) in IMAGE_SUFFIXES:
            spellings.append(spellings[0].rpartition(".")[0])
        for spelling in spellings:
            for tail in _tails(spelling):
                if tail in self._by_whole:
                    return self._by_whole[tail]
            if len(images := self._by_tail.get(spelling, [])) > 1:
                first, second = (self._names[image] for image in images[:2])
                raise UserError(f"{place}: could be for {first} or {second}. Name its folder too.")
            if images:
                return images[0]
        return None


def _tails(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
