"""Plots of a data set's statistics, and a sheet of its labelled samples."""

import warnings
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageOps

from mcg.data.problems import Problem
from mcg.data.sample import Sample
from mcg.data.stats import TINY, Stats
from mcg.files import atomic_file, mark_output
from mcg.images.decode import load_image
from mcg.images.draw import class_colour, draw_boxes, font_for

_MOST_CLASSES = 30
_CELL = (960, 600)
_COLUMNS, _SAMPLES = 2, 8
_CAPTION = 26


def save_pictures(stats: Stats, folder: Path) -> list[Path]:
    """Write plots.png, and a sheet of samples for each split that has its images."""
    written = [folder / "plots.png"]
    folder.mkdir(parents=True, exist_ok=True)
    mark_output(folder, ["plots.png", *(f"samples-{name}.jpg" for name in stats.splits)])
    # Without this a class called $5$ would be typeset as a formula.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        with atomic_file(written[0]) as scratch:
            plot(stats).savefig(scratch, format="png", dpi=110)
    for name, split in stats.splits.items():
        if Problem.LABELS_ONLY in split.problems.counts:
            continue
        # From the emptiest image to the most crowded.
        order = np.argsort(split.objects, kind="stable")
        picks = order[np.linspace(0, len(order) - 1, min(_SAMPLES, len(order))).astype(int)]
        samples = [stats.dataset.splits[name][position] for position in picks.tolist()]
        written.append(folder / f"samples-{name}.jpg")
        with atomic_file(written[-1]) as scratch:
            sheet = sample_sheet(samples, stats.dataset.classes.names)
            sheet.save(scratch, "JPEG", quality=90, subsampling=0)
    return written


def plot(stats: Stats) -> Figure:
    figure = Figure((15, 5.5), layout="constrained")
    classes, sizes, crowding = figure.subplots(1, 3)
    _plot_classes(classes, stats)

    size_bins = np.geomspace(1, 256, 41)
    most = max(stats.queries, *(split.objects.max() for split in stats.splits.values()))
    count_bins = np.arange(41) * (most // 40 + 1)
    for name, split in stats.splits.items():
        _histogram(sizes, split.object_sizes, size_bins, name)
        _histogram(crowding, split.objects, count_bins, name)
    sizes.set(xscale="log", title=f"Object size with the long side at {stats.size}")
    sizes.set(xlabel="√(width × height) in pixels", ylabel="% of objects")
    sizes.set_xticks(2 ** np.arange(9), [str(2**power) for power in range(9)])
    sizes.minorticks_off()
    sizes.axvline(TINY, color="grey", linestyle=":", label=f"{TINY} px")
    crowding.set(title="Crowding", xlabel="objects in an image", ylabel="% of images")
    crowding.axvline(stats.queries, color="grey", linestyle=":", label=f"{stats.queries} queries")
    for axes in (classes, sizes, crowding):
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def sample_sheet(samples: list[Sample], names: tuple[str, ...]) -> Image.Image:
    width, height = _CELL[0], _CELL[1] + _CAPTION
    sheet = Image.new("RGB", (width * _COLUMNS, height * -(-len(samples) // _COLUMNS)))
    for count, sample in enumerate(samples):
        x, y = count % _COLUMNS * width, count // _COLUMNS * height
        sheet.paste(_labelled(sample, names), (x, y + _CAPTION))
        caption = f"{sample.name[-70:]}, {sample.width} x {sample.height}"
        ImageDraw.Draw(sheet).text((x + 4, y + 5), caption, font=font_for(caption, 15))
    return sheet


def _labelled(sample: Sample, names: tuple[str, ...]) -> Image.Image:
    """Boxes are drawn after resizing, which keeps their outlines sharp."""
    room = (_CELL[0] - 4, _CELL[1])
    image = ImageOps.contain(load_image(sample.image, sample.name, room, sample.pixel_rule), room)
    unscored = np.concatenate([sample.ignored_xyxy, sample.crowd_xyxy])
    scale = np.tile(np.divide(image.size, (sample.width, sample.height)), 2)
    return draw_boxes(
        image,
        np.concatenate([sample.xyxy, unscored]) * scale,
        [*sample.labels, *[len(names)] * len(unscored)],
        [*names, "ignored"],
        colours=[*map(class_colour, range(len(names))), (150, 150, 150)],
    )


def _plot_classes(axes: Axes, stats: Stats) -> None:
    names = stats.dataset.classes.names
    totals = np.sum([split.class_counts for split in stats.splits.values()], 0)
    shown = np.argsort(-totals, kind="stable")[:_MOST_CLASSES]
    thickness = 0.8 / len(stats.splits)
    for row, (name, split) in enumerate(stats.splits.items()):
        places = np.arange(len(shown)) - 0.4 + (row + 0.5) * thickness
        axes.barh(places, split.class_counts[shown], thickness, label=name)
    axes.set_yticks(range(len(shown)), [names[label][:30] for label in shown])
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    part = "" if len(shown) == len(names) else f" (the {len(shown)} largest of {len(names)})"
    axes.set(title=f"Classes{part}", xlabel="objects")


def _histogram(axes: Axes, values: np.ndarray, bins: np.ndarray, label: str) -> None:
    counts, _ = np.histogram(values.clip(bins[0], bins[-1]), bins)
    axes.stairs(100 * counts / max(len(values), 1), bins, label=label, linewidth=1.5)
