"""Checking a data set from Python."""

from collections.abc import Sequence
from pathlib import Path

from mcg.api.scored_images import trained_on
from mcg.data.dataset import open_dataset
from mcg.data.stats import Stats, measure
from mcg.detections.class_map import ClassesLike
from mcg.errors import UserError
from mcg.files import check_writable
from mcg.runtime.console import notice


def stats(
    data: Path | str,
    *,
    out: Path | str | None = None,
    size: int = 640,
    queries: int = 300,
    classes: ClassesLike | None = None,
    bands: str | Sequence[int] | None = None,
    weights: Path | str | None = None,
) -> Stats:
    """Measure what a data set holds and find what is wrong with it, as `mcg stats` does.

    Args:
        data: A folder or URL of shards, or a data set in any supported format.
        out: A folder for plots and sheets of labelled samples.
        size: The training size: objects are measured with their image's long side at this.
        queries: The model's object queries, which limit the detections in one image.
        classes: Keep, drop, merge or rename classes: car,van or van=car,* or a file.
        bands: The bands to take from multi-band TIFFs, counted from 1, such as 4,3,2.
        weights: Count the images that these weights trained on.

    Returns:
        The figures of each split. `to_json()` gives what `mcg stats --json` prints.
    """
    if min(size, queries) < 1:
        raise UserError("--size and --queries must be 1 or more.")
    if folder := Path(out).expanduser() if out else None:
        if folder.is_file():
            raise UserError(f"{out}: is a file. Name a folder.")
        check_writable(folder)
    dataset = open_dataset(data, classes=classes, bands=bands)
    known = trained_on(weights) if weights else None
    measured = measure(dataset.with_pixel_range(), size, queries, known)
    if folder:
        from mcg.data.stats_pictures import save_pictures  # slow to import

        notice(f"Wrote {', '.join(map(str, save_pictures(measured, folder)))}")
    return measured
