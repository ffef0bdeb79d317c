"""From the classes that a data set's files list to those that are trained on and scored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats import visdrone
from mcg.data.formats.base import OTHERS
from mcg.data.sample import Sample
from mcg.detections.class_map import DROPPED, IGNORED, ClassMap
from mcg.detections.classes import Classes, clean_name, name_key
from mcg.errors import UserError

_AS_NAMED = ClassMap((("*", "*"),))
_VISDRONE = visdrone.CLASSES.ids, [*map(name_key, visdrone.CLASSES.names)]


@dataclass(frozen=True)
class Relabel:
    classes: Classes
    labels: NDArray[np.int64]  # what each listed class becomes: a label, DROPPED, IGNORED or OTHERS
    visdrone_region: int | None = None  # the listed class that is VisDrone's category 0

    @classmethod
    def keeping(cls, listed: Classes) -> Self:
        return cls(listed, np.arange(len(listed)))

    @classmethod
    def standard(cls, listed: Classes) -> Self:
        """Spellings of one name are one class, and "do not count this" is none."""
        unscored = visdrone.unscored_among(listed.names)
        names = tuple(
            "ignore" if name in unscored else clean_name(name) or str(key)
            for name, key in zip(listed.names, listed.ids, strict=True)
        )
        classes, labels = _AS_NAMED.of(Classes(names, listed.ids))
        categories = [unscored.get(name) for name in listed.names]
        if (classes.ids, [*map(name_key, classes.names)]) == _VISDRONE and unscored:
            classes = visdrone.CLASSES
        labels = np.where([category == 11 for category in categories], OTHERS, labels)
        return cls(classes, labels, categories.index(0) if 0 in categories else None)

    def then(self, class_map: ClassMap) -> Self:
        classes, labels = class_map.of(self.classes)
        if not len(classes):
            raise UserError(f"--classes: keeps none of {', '.join(self.classes.names[:100])}.")
        chained = np.where(self.labels >= 0, labels[self.labels.clip(min=0)], self.labels)
        return replace(self, classes=classes, labels=chained)

    @property
    def changes_labels(self) -> bool:
        return not np.array_equal(self.labels, np.arange(len(self.labels)))

    def __call__(self, sample: Sample) -> Sample:
        listed = np.concatenate([sample.labels, sample.crowd_labels])
        xyxy, labels = np.vstack([sample.xyxy, sample.crowd_xyxy]), self.labels[listed]
        plain = np.arange(len(labels)) < len(sample.labels)
        kept, crowd, ignored = (labels >= 0) & plain, (labels >= 0) & ~plain, labels == IGNORED
        always = sample.always_ignored and self.visdrone_region is None
        return replace(
            sample,
            xyxy=xyxy[kept],
            labels=labels[kept],
            areas=None if sample.areas is None else sample.areas[kept[plain]],
            crowd_xyxy=xyxy[crowd],
            crowd_labels=labels[crowd],
            ignored_xyxy=np.vstack([sample.ignored_xyxy, xyxy[ignored]]),
            others_xyxy=np.vstack([sample.others_xyxy, xyxy[labels == OTHERS]]),
            always_ignored=always or bool((listed[ignored] != self.visdrone_region).any()),
        )

    def summary(self, listed: Classes) -> list[str]:
        """What became of the listed classes that are no longer one of their own."""
        fates = {DROPPED: "Dropped", IGNORED: "Ignored regions", OTHERS: "Ignored regions"}
        members: dict[str, list[str]] = {}
        for name, label in zip(listed.names, self.labels.tolist(), strict=True):
            fate = fates.get(label) or f"Merged into {self.classes.names[label]}"
            members.setdefault(fate, []).append(name)
        return [
            f"{fate}: {', '.join(names[:20])}{', ...' * (len(names) > 20)}"
            for fate, names in members.items()
            if len(names) > 1 or fate in fates.values()
        ]
