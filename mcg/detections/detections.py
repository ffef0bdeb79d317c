"""What a detector finds in one image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mcg.detections.classes import Classes, match_names
from mcg.errors import UserError
from mcg.images.decode import load_image
from mcg.images.draw import class_colour, draw_boxes
from mcg.runtime.extras import needs_extra

if TYPE_CHECKING:
    import supervision
    from torch import Tensor


class Origin(NamedTuple):
    """Where detections were found."""

    source: Path | str  # a file, or a stream's host
    frame: int | None = None  # in a video, from 1
    seconds: float | None = None  # since the video's first frame


@dataclass(frozen=True, repr=False)
class Detections:
    """Boxes in pixels of the original upright image, best score first."""

    xyxy: NDArray[np.floating]  # (N, 4)
    scores: NDArray[np.floating]  # (N,)
    labels: NDArray[np.int64]  # (N,) positions in `classes`
    classes: Classes
    tracks: NDArray[np.int64] | None = None  # (N,) identities from 1, or 0 for none
    origin: Origin | None = None  # None for an image that was given in memory

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, keep: Any) -> "Detections":
        """Select by a position, a slice, a mask or an array of positions."""
        keep = [keep] if isinstance(keep, int | np.integer) else keep
        tracks = None if self.tracks is None else self.tracks[keep]
        xyxy, scores, labels = self.xyxy[keep], self.scores[keep], self.labels[keep]
        return replace(self, xyxy=xyxy, scores=scores, labels=labels, tracks=tracks)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name} {count:,}" for name, count in self.counts.items())
        source, frame, _ = self.origin or (None, None, None)
        place = (f" in {source}" if source else "") + (f", frame {frame}" if frame else "")
        return f"<Detections{place}: {counts or 'none'}>"

    def _repr_html_(self) -> str:
        from mcg.detections.notebook import as_html

        return as_html(self)

    @property
    def names(self) -> list[str]:
        return [self.classes.names[label] for label in self.labels]

    @property
    def counts(self) -> dict[str, int]:
        """The number of objects of each class that has any."""
        counts = zip(self.classes.names, np.bincount(self.labels).tolist(), strict=False)
        return {name: count for name, count in counts if count}

    def only(self, *classes: str | Iterable[str]) -> "Detections":
        """Those of the named classes: `found.only("car", "van")`, or a list of them."""
        names = [name for some in classes for name in ([some] if isinstance(some, str) else some)]
        labels = match_names(names, self.classes.names)
        if -1 in labels:
            known = ", ".join(self.classes.names)
            raise UserError(f"no class {names[labels.index(-1)]!r}. The classes are {known}.")
        return self[np.isin(self.labels, labels)]

    def draw(
        self, image: "str | Path | bytes | Image.Image | np.ndarray | Tensor | None" = None
    ) -> Image.Image:
        """A copy of the image with the boxes, coloured by class, or by track if they have any.

        By default the image is the file that they were found in.
        """
        if image is None:
            if not self.origin or self.origin.frame:
                raise UserError("these detections are not from an image file. Pass the image.")
            image = self.origin.source
        if isinstance(image, str | Path | bytes):
            image = load_image(image if isinstance(image, bytes) else Path(image))
        elif not isinstance(image, Image.Image):
            from mcg.images.pixels import to_tensor  # not above, since scoring runs without torch

            image = Image.fromarray(to_tensor(image).permute(1, 2, 0).cpu().numpy())
        if self.tracks is None:
            return draw_boxes(image, self.xyxy, self.labels, self.classes.names, self.scores)
        tracks = self.tracks.tolist()
        names, colours = [str(track or "") for track in tracks], list(map(class_colour, tracks))
        return draw_boxes(image, self.xyxy, range(len(self)), names, colours=colours, legend=False)

    def to_numpy(self) -> NDArray[np.float32]:
        """(N, 6): left, top, right, bottom, score and label."""
        return np.column_stack([self.xyxy, self.scores, self.labels]).astype(np.float32)

    def to_coco(self, image_id: int | str) -> list[dict[str, Any]]:
        """Entries of a COCO results file, with the class ids of the training data."""
        return [
            {
                "image_id": image_id,
                "category_id": self.classes.ids[label],
                "bbox": [left, top, right - left, bottom - top],
                "score": score,
            }
            for (left, top, right, bottom), score, label in zip(
                self.xyxy.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True
            )
        ]

    def to_supervision(self) -> "supervision.Detections":
        with needs_extra("track"):
            import supervision

        return supervision.Detections(
            self.xyxy,
            confidence=self.scores,
            class_id=self.labels,
            tracker_id=self.tracks,
            data={"class_name": np.array(self.names, str)},
        )
