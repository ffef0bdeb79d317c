"""What a detector finds in one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcg.data.sample import Classes


@dataclass(frozen=True)
class Detections:
    """Boxes in pixels of the original upright image, best score first."""

    xyxy: NDArray[np.floating]  # (N, 4)
    scores: NDArray[np.floating]  # (N,)
    labels: NDArray[np.int64]  # (N,) positions in `classes`
    classes: Classes

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, keep: slice | NDArray[Any]) -> "Detections":
        return Detections(self.xyxy[keep], self.scores[keep], self.labels[keep], self.classes)

    @property
    def names(self) -> list[str]:
        return [self.classes.names[label] for label in self.labels]
