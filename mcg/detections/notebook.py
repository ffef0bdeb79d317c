"""How detections look in a notebook."""

import io
from base64 import b64encode
from dataclasses import replace
from html import escape
from pathlib import Path

from PIL import Image

from mcg.detections.detections import Detections
from mcg.errors import UserError
from mcg.images.decode import image_size, load_image

MOST_ROWS = 10
PICTURE_SIDES = 512, 1280  # the least and the most


def as_html(found: Detections) -> str:
    """The counts, the drawn image if it is a file, and the best boxes."""
    best = found[:MOST_ROWS]
    columns = {"class": best.names, "score": [f"{score:.2f}" for score in best.scores]}
    for name, values in zip(("left", "top", "right", "bottom"), best.xyxy.T, strict=True):
        columns[name] = [f"{value:.1f}" for value in values]
    if best.tracks is not None:
        columns["track"] = [str(track or "") for track in best.tracks]
    rows = [("th", list(columns)), *(("td", row) for row in zip(*columns.values(), strict=True))]
    table = "".join(
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in rows
    )
    more = f"<p>and {len(found) - len(best):,} more</p>" if len(found) > len(best) else ""
    return f"<p>{escape(repr(found)[1:-1])}</p>{_picture(found)}<table>{table}</table>{more}"


def _picture(found: Detections) -> str:
    if not found.origin or found.origin.frame:
        return ""
    try:
        path = Path(found.origin.source)
        width, height = image_size(path)
        zoom = sorted([max(width, height), *PICTURE_SIDES])[1] / max(width, height)
        size = max(1, round(zoom * width)), max(1, round(zoom * height))
        image = load_image(path, at_least=size).resize(size, Image.Resampling.BILINEAR)
    except UserError:  # a large raster, or a file that has gone
        return ""
    encoded = io.BytesIO()
    replace(found, xyxy=zoom * found.xyxy).draw(image).save(encoded, "JPEG", quality=90)
    return f'<img src="data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}">'
