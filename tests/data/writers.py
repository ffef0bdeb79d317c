"""Write one set of labels in each format, the way that the usual tools do."""

import json
from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from mcg.data.dataset import open_dataset
from mcg.data.formats.visdrone import CLASSES

NAMES = CLASSES.names


class Picture(NamedTuple):
    file: str
    boxes: list  # of (class name, left, top, right, bottom)
    size: tuple = (96, 64)

    @property
    def stem(self):
        return self.file.rpartition(".")[0]


SPLITS = {
    "train": [
        Picture("a.jpg", [("car", 10, 20, 42, 52), ("pedestrian", 1, 2, 4, 9)]),
        Picture("b.jpg", [("bus", 0, 0, 70, 50)], (70, 50)),
        Picture("empty.jpg", []),
    ],
    "val": [Picture("a.jpg", [("van", 5, 6, 30, 31)])],
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=(96, 64), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.name.encode())).integers(0, 256, (*size[::-1], 3))
    Image.fromarray(noise.astype(np.uint8)).save(path, **options)
    return path


def visdrone_text(picture):
    return "".join(
        f"{x0},{y0},{x1 - x0},{y1 - y0},1,{NAMES.index(name) + 1},0,0\n"
        for name, x0, y0, x1, y1 in picture.boxes
    )


def yolo_text(picture):
    w, h = picture.size
    return "".join(
        f"{NAMES.index(name)} {(x0 + x1) / 2 / w:.6f} {(y0 + y1) / 2 / h:.6f} "
        f"{(x1 - x0) / w:.6f} {(y1 - y0) / h:.6f}\n"
        for name, x0, y0, x1, y1 in picture.boxes
    )


def voc_text(picture):
    objects = "".join(
        f"<object><name>{escape(name)}</name><difficult>0</difficult><bndbox><xmin>{x0}</xmin>"
        f"<ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
        for name, x0, y0, x1, y1 in picture.boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*picture.size)
    return f"<annotation>\n<filename>stale.jpg</filename>\n{size}\n{objects}</annotation>\n"


def coco_document(pictures, prefix=""):
    boxes = [(key, *box) for key, picture in enumerate(pictures) for box in picture.boxes]
    return {
        "images": [
            {"id": key, "file_name": prefix + p.file, "width": p.size[0], "height": p.size[1]}
            for key, p in enumerate(pictures)
        ],
        "annotations": [
            {
                "id": row,
                "image_id": key,
                "category_id": NAMES.index(name) + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
            }
            for row, (key, name, x0, y0, x1, y1) in enumerate(boxes)
        ],
        "categories": [{"id": key, "name": name} for key, name in enumerate(NAMES, 1)],
    }


def write_paired(root, splits, images, labels, text, suffix=".txt"):
    for split, pictures in splits.items():
        for picture in pictures:
            write_image(root / images.format(split) / picture.file, picture.size)
            write(root / labels.format(split) / (picture.stem + suffix), text(picture))
    return root


def write_visdrone(root, splits=SPLITS):
    folder = "VisDrone2019-DET-{}"
    return write_paired(root, splits, f"{folder}/images", f"{folder}/annotations", visdrone_text)


def write_yolo(root, splits=SPLITS):
    lines = [f"{split}: images/{split}" for split in splits]
    write(root / "data.yaml", "\n".join([*lines, f"names: {list(NAMES)}\n"]))
    return write_paired(root, splits, "images/{}", "labels/{}", yolo_text)


def write_voc(root, splits=SPLITS):
    return write_paired(root, splits, "{}", "{}", voc_text, ".xml")


def write_coco(
    root, splits=SPLITS, images="{}2017", file="annotations/instances_{}2017.json", prefix=""
):
    for split, pictures in splits.items():
        for picture in pictures:
            write_image(root / images.format(split) / picture.file, picture.size)
        write(root / file.format(split), json.dumps(coco_document(pictures, prefix), indent=1))
    return root


WRITERS = {"visdrone": write_visdrone, "coco": write_coco, "yolo": write_yolo, "voc": write_voc}


def edit_json(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def expected(splits=SPLITS):
    return {
        split: {picture.stem: (picture.size, picture.boxes) for picture in pictures}
        for split, pictures in splits.items()
    }


def contents(path):
    """What a data set holds, in the form of `expected`."""
    dataset = open_dataset(path)

    def boxes(sample):
        rows = zip(sample.labels, sample.xyxy.tolist(), strict=True)
        return [(dataset.classes.names[label], *box) for label, box in rows]

    return {
        name: {sample.name: ((sample.width, sample.height), boxes(sample)) for sample in split}
        for name, split in dataset.splits.items()
    }


def problems(path, split):
    """The count of each kind of problem in a split."""
    split = open_dataset(path).split(split)
    found = split.known_problems()
    for position in range(len(split)):
        split.read(position, found)
    return {kind: entry["count"] for kind, entry in found.to_json().items()}
