"""The one box painter, made for hundreds of objects of ten pixels."""

import colorsys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from mcg.images.decode import to_rgb

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Bright, since the ground is grey, brown and dark green.
_PALETTE: tuple[Colour, ...] = (
    (255, 56, 56),
    (255, 150, 20),
    (255, 240, 0),
    (0, 230, 255),
    (70, 255, 70),
    (255, 70, 255),
    (70, 120, 255),
    (255, 255, 255),
    (0, 200, 150),
    (190, 140, 255),
)


def class_colour(label: int) -> Colour:
    if label < len(_PALETTE):
        return _PALETTE[label]
    # Never a full blue, on which a black caption cannot be read.
    red, green, blue = colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.3 + label % 3 / 6, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    image: Image.Image,
    xyxy: ArrayLike,
    labels: ArrayLike,
    names: Sequence[str],
    scores: ArrayLike | None = None,
    *,
    colours: Sequence[Colour] | Mapping[int, Colour] | None = None,
    legend: bool = True,
    captions: bool = True,
) -> Image.Image:
    """A copy of `image` with boxes, in its pixels, outlined. Labels index `names` and `colours`.

    A box gets a caption only where that hides no other box. The legend counts each class.
    """
    canvas = to_rgb(image).copy()
    pen = ImageDraw.Draw(canvas)
    line = max(1, round(max(canvas.size) / 1200))
    exact = np.asarray(xyxy, np.float64).reshape(-1, 4)
    boxes = np.nan_to_num(exact).clip(0, canvas.size * 2).round().astype(np.int64)
    classes: list[int] = np.asarray(labels, np.int64).tolist()
    font = font_for("".join(names[c] for c in set(classes)), max(11, round(max(canvas.size) / 110)))
    colour = {c: class_colour(c) if colours is None else colours[c] for c in set(classes)}

    # Outlines lie outside their boxes, so that a small object stays whole. First boxes go on top.
    for (left, top, right, bottom), label in zip(boxes.tolist()[::-1], classes[::-1], strict=True):
        outline = (
            left - line,
            top - line,
            max(left, right) + line - 1,
            max(top, bottom) + line - 1,
        )
        pen.rectangle(outline, outline=colour[label], width=line)
    if captions:
        ends = [""] * len(boxes) if scores is None else [f" {s:.2f}" for s in np.asarray(scores)]
        texts = [_one_line(names[label]) + end for label, end in zip(classes, ends, strict=True)]
        _draw_captions(pen, font, boxes, texts, [colour[label] for label in classes])
    if legend:
        counts = sorted(Counter(classes).items())
        rows = [(f"{_one_line(names[label])} {count}", colour[label]) for label, count in counts]
        _draw_legend(canvas, font, rows, boxes)
    return canvas


def draw_outline(canvas: Image.Image, points: NDArray[np.floating], caption: str) -> None:
    """Draw a line through two (N, 2) `points`, or a polygon through more, on `canvas` itself."""
    pen, font = ImageDraw.Draw(canvas), font_for(caption, max(11, round(max(canvas.size) / 80)))
    path, line = [*points.ravel().tolist(), *points[0].tolist()], max(1, max(canvas.size) // 600)
    pen.line(path, "black", line + 2)
    pen.line(path, "white", line)
    room = np.subtract(canvas.size, (font.getlength(caption), _line_height(font))) - 2
    corner = np.minimum(points[0] + 4, room).clip(2).tolist()
    pen.text(corner, caption, "white", font, stroke_width=1, stroke_fill="black")


def _draw_captions(
    pen: ImageDraw.ImageDraw,
    font: Font,
    boxes: NDArray[np.int64],
    texts: list[str],
    colours: list[Colour],
) -> None:
    height = _line_height(font)
    taken = np.concatenate([boxes, np.zeros_like(boxes)])
    for row, (left, top, right, _) in enumerate(boxes.tolist()):
        if right - left < height / 2:  # too narrow for any caption, and measuring one is slow
            continue
        width = round(font.getlength(texts[row])) + 4
        tag = (left, top - height, left + width, top)
        if top < height or width > 1.5 * (right - left) or _overlaps(taken, tag):
            continue
        taken[len(boxes) + row] = tag
        pen.rectangle((left, top - height, left + width - 1, top - 1), fill=colours[row])
        pen.text((left + 2, top - height), texts[row], fill="black", font=font)


def _draw_legend(
    canvas: Image.Image, font: Font, rows: list[tuple[str, Colour]], boxes: NDArray[np.int64]
) -> None:
    """Draw it in the corner that hides the fewest boxes, if the image has room."""
    step = _line_height(font) + 2
    room = canvas.height // 2 // step
    if len(rows) > room > 1:
        rows = [*rows[: room - 1], (f"{len(rows) - room + 1} more", (0, 0, 0))]
    width = step + 8 + round(max((font.getlength(text) for text, _ in rows), default=0))
    height = step * len(rows) + 4
    if not 0 < len(rows) <= room or width > canvas.width / 2:
        return
    corners = [
        (x, y, x + width, y + height)
        for y in (0, canvas.height - height)
        for x in (0, canvas.width - width)
    ]
    panel = min(corners, key=lambda corner: _overlaps(boxes, corner))
    pen = ImageDraw.Draw(canvas, "RGBA")
    pen.rectangle(panel, fill=(0, 0, 0, 170))
    for row, (text, colour) in enumerate(rows):
        x, y = panel[0] + 4, panel[1] + 3 + row * step
        pen.rectangle((x, y + 2, x + step - 7, y + step - 5), fill=colour)
        pen.text((x + step - 2, y), text, fill="white", font=font)


def _overlaps(boxes: NDArray[np.int64], area: tuple[int, int, int, int]) -> int:
    left, top, right, bottom = boxes.T  # by column: `all` along rows of two is far slower
    return int(((left < area[2]) & (top < area[3]) & (right > area[0]) & (bottom > area[1])).sum())


def _one_line(name: str) -> str:
    return " ".join(name.split())[:40]


def _line_height(font: Font) -> int:
    return round(font.getbbox("Ag")[3]) + 1


def font_for(text: str, size: int) -> Font:
    return _font(size, text.isascii())


@cache
def _font(size: int, plain: bool) -> Font:
    if plain:
        return ImageFont.load_default(size)
    # Pillow's own font has no accents, Greek or Cyrillic.
    from matplotlib import get_data_path

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)
