"""Generated aerial scenes: small vehicles, tents and tanks on cluttered ground."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("car", "tent", "tank")
SIDE = 128
OBJECTS = (5, 20)
OBJECT_SIDES = (8, 24)

Box = tuple[int, int, int, int]  # xyxy


def write_scenes(folder: Path, counts: dict[str, int], seed: int = 0) -> None:
    """Write a COCO data set with `counts[split]` scenes in each split."""
    categories = [{"id": i + 1, "name": name} for i, name in enumerate(CLASSES)]
    for number, (split, count) in enumerate(counts.items()):
        (folder / split).mkdir(parents=True)
        images, annotations = [], list[dict[str, object]]()
        for i in range(count):
            image, objects = scene(np.random.default_rng([seed, number, i]))
            image.save(folder / split / f"{i:05}.jpg", quality=92)
            images.append({"id": i, "file_name": f"{i:05}.jpg", "width": SIDE, "height": SIDE})
            for label, (left, top, right, bottom) in objects:
                bbox = [left, top, right - left, bottom - top]
                annotation = {"image_id": i, "category_id": label + 1, "bbox": bbox}
                annotations.append({"id": len(annotations) + 1, **annotation})
        labels = {"images": images, "annotations": annotations, "categories": categories}
        (folder / split / "_annotations.coco.json").write_text(json.dumps(labels))


def scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, Box]]]:
    image = _ground(rng)
    pen, wanted = ImageDraw.Draw(image), rng.integers(OBJECTS[0], OBJECTS[1] + 1)
    objects: list[tuple[int, Box]] = []
    while len(objects) < wanted:
        label = int(rng.integers(len(CLASSES)))
        box = _random_box(rng, elongated=CLASSES[label] == "car")
        if all(_apart(box, other) for _, other in objects):
            _draw_object(pen, CLASSES[label], box, rng)
            objects.append((label, box))
    noisy = np.asarray(image) + rng.normal(0, 4, (SIDE, SIDE, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), objects


def _ground(rng: np.random.Generator) -> Image.Image:
    """Fields, roads, bushes and stones."""
    fields = rng.normal((95, 105, 70), 14, (6, 6, 3)) + rng.normal(0, 14, (6, 6, 1))
    image = Image.fromarray(fields.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE))
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(1, 4)):
        start, end = rng.integers(0, SIDE, 2).tolist()
        ends = (0, start, SIDE, end) if rng.random() < 0.5 else (start, 0, end, SIDE)
        pen.line(ends, (int(rng.integers(70, 130)),) * 3, int(rng.integers(6, 16)))
        pen.line(ends, (190, 190, 170))
    for _ in range(40):
        corners = rng.integers(0, SIDE, 2) + rng.integers(-6, 7, (5, 2))
        colour = rng.normal((40, 75, 40) if rng.random() < 0.6 else (140, 130, 110), 14)
        pen.polygon(corners.ravel().tolist(), tuple(colour.astype(int).tolist()))
    return image


def _random_box(rng: np.random.Generator, elongated: bool) -> Box:
    low, high = OBJECT_SIDES
    long = int(rng.integers(13 if elongated else low, high + 1))
    width, height = rng.permutation([long, max(low, long // 2) if elongated else long]).tolist()
    left, top = int(rng.integers(SIDE - width + 1)), int(rng.integers(SIDE - height + 1))
    return left, top, left + width, top + height


def _apart(a: Box, b: Box) -> bool:
    return a[0] > b[2] or b[0] > a[2] or a[1] > b[3] or b[1] > a[3]


def _draw_object(pen: ImageDraw.ImageDraw, kind: str, box: Box, rng: np.random.Generator) -> None:
    """Colours are random, so only its shape tells an object's class."""
    paint = tuple(rng.permutation([rng.integers(190, 256), *rng.integers(30, 256, 2)]).tolist())
    dark = tuple(channel // 4 for channel in paint)
    left, top, right, bottom = edges = box[0], box[1], box[2] - 1, box[3] - 1
    x, y = (left + right) / 2, (top + bottom) / 2
    if kind == "car":
        pen.rounded_rectangle(edges, 2, paint, dark)
        pen.rectangle(((left + x) / 2, (top + y) / 2, (right + x) / 2, (bottom + y) / 2), dark)
    elif kind == "tent":
        pen.rectangle(edges, paint, dark)
        pen.line(edges, dark)
        pen.line((left, bottom, right, top), dark)
    else:
        pen.ellipse(edges, paint, dark)
