from json import dumps
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from mcg.runtime.console import notice, printable


def run(
    data: str,
    /,
    json: bool = False,
    out: Path | None = None,
    size: int = 640,
    queries: int = 300,
    classes: str | None = None,
    bands: str | None = None,
    weights: Path | None = None,
) -> None:
    """Show what a data set holds and what is wrong with it.

    Args:
        data: A folder or URL of shards, or a data set in VisDrone, COCO, YOLO or Pascal VOC format.
        json: Print one JSON object instead of tables.
        out: A folder for plots and sheets of labelled samples.
        size: The training size: objects are measured with their image's long side at this.
        queries: The model's object queries, which limit the detections in one image.
        classes: Keep, drop, merge or rename classes: car,van or van=car,* or a file.
        bands: The bands to take from multi-band TIFFs, counted from 1, such as 4,3,2.
        weights: Count the images that these weights trained on.
    """
    from mcg.api.statistics import stats
    from mcg.data.shards.store import shown
    from mcg.data.stats import TINY

    measured = stats(
        data, out=out, size=size, queries=queries, classes=classes, bands=bands, weights=weights
    )
    report = measured.to_json()
    if json:
        print(dumps(report))
    else:
        print(printable(f"{shown(data)} ({report['format']})"))
        Console(markup=False, emoji=False, highlight=False).print(_table(report, TINY))
        lines = [
            line for name, split in measured.splits.items() for line in split.problems.lines(name)
        ]
        print(printable("\n".join(lines)) or "No problems found.")
    if not (out or json):
        notice("Add --out DIR for plots and sheets of labelled samples.")


def _table(report: dict[str, Any], tiny: int) -> Table:
    splits = report["splits"]
    rows = {
        "images": "images",
        "images_without_objects": "  without objects",
        "smallest_image": "  smallest",
        "largest_image": "  largest",
        "boxes": "objects",
        "median_object_px": f"  median size at {report['size']}, px",
        "tiny_object_percent": f"  under {tiny} px, %",
        "mean_objects": "  mean in an image",
        "most_objects": "  most in an image",
        "images_over_queries": f"images with over {report['queries']} objects",
        "recall_ceiling_percent": "  highest recall possible, %",
        "ignored_regions": "ignored regions",
        "crowd_boxes": "crowd boxes",
    }
    table = Table("", *(Column(name, justify="right") for name in splits), box=box.HORIZONTALS)
    for key, title in rows.items():
        table.add_row(title, *(_cell(split[key]) for split in splits.values()))
    table.add_section()
    for name in next(iter(splits.values()))["classes"]:
        table.add_row(
            printable(name), *(_cell(split["classes"][name]) for split in splits.values())
        )
    return table


def _cell(value: list[int] | float | None) -> str:
    if isinstance(value, list):
        return "×".join(map(str, value))
    return "-" if value is None else f"{value:,}"
