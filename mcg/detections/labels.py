"""Detections as a labelled data set, to be corrected in a labelling tool."""

import json
import shutil
from abc import ABC, abstractmethod
from pathlib import Path, PurePath
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from mcg.detections.classes import Classes
from mcg.detections.detections import Detections
from mcg.detections.write import NAMES_FILE, new_file, write_names, yolo_text
from mcg.geometry.boxes import xyxy_to_xywh
from mcg.images.decode import load_image, read_header
from mcg.images.draw import class_colour
from mcg.images.pixel_rule import AS_IT_IS, PixelRule

LabelFormat = Literal["coco", "yolo", "voc"]

SPLIT = "train"  # training then holds out its own validation images


class LabelWriter(ABC):
    """Fills `folder` with images and their labels. `close` writes what covers them all."""

    images: str  # the folder for the images

    def __init__(self, folder: Path, classes: Classes) -> None:
        self.folder, self.classes = folder, classes
        self.files: list[str] = []
        self._stems: set[str] = set()

    def add(
        self, name: str, image: Path | Image.Image, found: Detections, rule: PixelRule = AS_IT_IS
    ) -> None:
        # Importers pair images and labels by stem, and some do not look into folders.
        stem, copies = (flat := name.replace("/", "_")), 1
        while stem.casefold() in self._stems:
            stem = f"{flat}_{(copies := copies + 1)}"
        self._stems.add(stem.casefold())
        file, size = self._store(stem, image, rule)
        self.files.append(file)
        rounded = found.xyxy.astype(np.float64).round(2)
        boxes = Detections(rounded, found.scores, found.labels, found.classes)
        self._label(file, size, boxes[(rounded[:, 2:] > rounded[:, :2]).all(1)])

    def _store(
        self, stem: str, image: Path | Image.Image, rule: PixelRule
    ) -> tuple[str, tuple[int, int]]:
        suffix = "jpg"
        if isinstance(image, Path):
            header = read_header(image)
            suffix = "jpg" if header.extension == "jpg" else "png"
            # Tools disagree on EXIF rotation, and browsers show no TIFF or 16-bit pixels.
            plain = header.mode in ("RGB", "RGBA", "L") and not rule.bands
            if plain and header.orientation == 1 and header.extension == suffix:
                shutil.copyfile(image, new_file(self.folder, f"{self.images}/{stem}.{suffix}"))
                return f"{stem}.{suffix}", header.size
            image = load_image(image, rule=rule)
        image.save(new_file(self.folder, f"{self.images}/{stem}.{suffix}"), quality=95)
        return f"{stem}.{suffix}", image.size

    def _write(self, name: str, text: str) -> None:
        new_file(self.folder, name).write_text(text, encoding="utf-8")

    @abstractmethod
    def _label(self, file: str, size: tuple[int, int], found: Detections) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class _Coco(LabelWriter):
    images = f"images/{SPLIT}"

    def __init__(self, folder: Path, classes: Classes) -> None:
        super().__init__(folder, classes)
        # CVAT takes category 0 for no label.
        self.ids = classes.ids if min(classes.ids) > 0 else range(1, len(classes) + 1)
        self.entries: list[dict[str, Any]] = []
        self.boxes: list[str] = []  # encoded, which takes a fifth of the memory

    def _label(self, file: str, size: tuple[int, int], found: Detections) -> None:
        image = len(self.entries) + 1
        self.entries.append({"id": image, "file_name": file, "width": size[0], "height": size[1]})
        for box, label in zip(xyxy_to_xywh(found.xyxy).tolist(), found.labels, strict=True):
            ids = {"id": len(self.boxes) + 1, "image_id": image, "category_id": self.ids[label]}
            shape = {"bbox": box, "area": round(box[2] * box[3], 4), "segmentation": []}
            self.boxes.append(json.dumps(ids | shape | {"iscrowd": 0}))

    def close(self) -> None:
        names = zip(self.ids, self.classes.names, strict=True)
        categories = [{"id": number, "name": name, "supercategory": ""} for number, name in names]
        head = {"info": {}, "licenses": [], "categories": categories, "images": self.entries}
        boxes = ",\n".join(self.boxes)
        text = f'{json.dumps(head)[:-1]}, "annotations": [\n{boxes}\n]}}\n'
        self._write(f"annotations/instances_{SPLIT}.json", text)


class _Yolo(LabelWriter):
    images = "images"  # Label Studio does not look into a split's folder

    def _label(self, file: str, size: tuple[int, int], found: Detections) -> None:
        text = yolo_text(found, size, scores=False)
        self._write(f"labels/{PurePath(file).stem}.txt", text)

    def close(self) -> None:
        write_names(self.folder / NAMES_FILE, self.classes)
        config = {SPLIT: self.images, "names": dict(enumerate(self.classes.names))}
        self._write("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


class _Voc(LabelWriter):
    images = "JPEGImages"

    def _label(self, file: str, size: tuple[int, int], found: Detections) -> None:
        root = ElementTree.Element("annotation")
        _add(root, folder=self.images, filename=file)
        _add(ElementTree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
        for name, (left, top, right, bottom) in zip(found.names, found.xyxy.tolist(), strict=True):
            element = ElementTree.SubElement(root, "object")
            _add(element, name=name, truncated=0, difficult=0)
            box = ElementTree.SubElement(element, "bndbox")
            _add(box, xmin=left, ymin=top, xmax=right, ymax=bottom)
        ElementTree.indent(root)
        text = ElementTree.tostring(root, "unicode")
        self._write(f"Annotations/{PurePath(file).stem}.xml", text + "\n")

    def close(self) -> None:
        stems = (f"{PurePath(file).stem}\n" for file in self.files)
        self._write(f"ImageSets/Main/{SPLIT}.txt", "".join(stems))
        colours = (",".join(map(str, class_colour(label))) for label in range(len(self.classes)))
        rows = (f"{name}:{rgb}::\n" for name, rgb in zip(self.classes.names, colours, strict=True))
        self._write("labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(rows))


def _add(parent: ElementTree.Element, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = str(value)


LABEL_WRITERS: dict[str, type[LabelWriter]] = {"coco": _Coco, "yolo": _Yolo, "voc": _Voc}
