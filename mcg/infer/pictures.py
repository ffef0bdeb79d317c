"""The drawn copies that `predict` writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from mcg.detections import Detections
from mcg.detections.write import new_file
from mcg.images.draw import draw_outline

if TYPE_CHECKING:
    from mcg.infer.regions import Region

SMALLEST = 512  # a smaller photo is enlarged, to leave room for captions


def drawn(
    image: Image.Image, found: Detections, regions: Sequence["Region"], enlarge: bool = False
) -> Image.Image:
    zoom = max(1, SMALLEST // max(image.size)) if enlarge else 1
    if zoom > 1:
        image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    picture = replace(found, xyxy=zoom * found.xyxy).draw(image)
    for region in regions:
        draw_outline(picture, zoom * region.points, region.caption)
    return picture


def save_picture(folder: Path, name: str, picture: Image.Image) -> None:
    picture.save(new_file(folder, f"pictures/{name}.jpg"), quality=92)
