"""Detecting a folder's layout, or naming one that is not supported."""

import re
from pathlib import Path

from mcg.data.formats import coco, rasters, sequences, visdrone, voc, yolo
from mcg.data.formats.base import FoundDataset, RawSplit, hinting
from mcg.data.formats.layout import Tree, label_files
from mcg.data.formats.pairing import LABEL_FOLDERS, is_inside
from mcg.data.formats.text import beginning
from mcg.data.formats.yolo_config import YAML_SUFFIXES
from mcg.data.shards.format import INDEX
from mcg.data.shards.store import FolderStore
from mcg.errors import UserError
from mcg.images.pixel_rule import PixelRule

_N = rb"-?[\d.]+"
_NOT_READ = {  # by suffix and name: how such a file begins
    (".txt", "KITTI"): rb"\A\s*[A-Za-z_]\w*(?: +%s){14,15}\s*$" % _N,
    (".txt", "DOTA"): rb"\Aimagesource:|\A\s*(?:%s +){8}[A-Za-z][\w-]*(?: +\d)?\s*$" % _N,
    (".txt", "a file for each sequence, laid out as neither MOT nor VisDrone-VID"): (
        rb"\A\s*\d+,-?\d+(?:,%s){7,8}\s*$" % _N
    ),
    (".txt", "YOLO with class names for numbers"): rb"\A\s*[A-Za-z_][\w-]*(?: +%s){4}\s*$" % _N,
    (".xml", "CVAT's own XML"): rb"<annotations>",
    (".xml", "UA-DETRAC"): rb"<sequence ",
    (".json", "LabelMe"): rb'"shapes"\s*:\s*\[',
    (".json", "Label Studio's JSON"): rb'"rectanglelabels"',
    (".json", "CreateML"): rb'"coordinates"\s*:\s*\{',
    (".json", "Supervisely"): rb'"geometryType"',
    (".json", "VIA"): rb'"shape_attributes"',
    (".csv", "CSV"): rb"(?i)\A[^\n]*\b(?:xmin|x_min|x1|bbox\w*)\b",
}
_SUFFIXES = (".txt", ".xml", ".json", ".csv")
_SAMPLED_FILES = 8  # files of a kind that are looked at
FORMATS = (
    "VisDrone (images/ and annotations/), COCO JSON, YOLO (data.yaml, or images/ and labels/), "
    "Pascal VOC XML, VisDrone-VID, MOT, or GeoTIFFs with GeoJSON or GeoPackage labels"
)


def find_labels(path: Path, rule: PixelRule) -> FoundDataset | None:
    found, suffix = None, path.suffix.lower()
    if path.is_dir():
        found, unread = _find_in(Tree(path))
    elif not (unread := list(filter(None, [_variant([path], suffix)]))):
        if suffix == ".json":
            found = coco.find_file(path)
        elif suffix in YAML_SUFFIXES:
            found = yolo.find_file(path) or yolo.find(Tree(path.parent))
    found = found or rasters.find(path, rule)
    if found is None and unread:
        raise UserError(
            f"{path}: its labels are in an unsupported format: {'; '.join(unread)}. Export or "
            f"convert them as {FORMATS}."
        )
    return found


def _find_in(tree: Tree) -> tuple[FoundDataset | None, list[str]]:
    """What is read, and the names of the formats there that are not."""
    if any(file.endswith("-000000.idx") and "/" not in file for file in tree.files):
        raise FolderStore(tree.folder).damaged(INDEX, "is missing or empty")
    unread = {
        suffix: name for suffix in _SUFFIXES if (name := _variant(_labels(tree, suffix), suffix))
    }
    # Where a folder holds a conversion beside the original, the richer format comes first.
    readers = [
        (sequences.find, ""),
        (visdrone.find, ".txt"),
        (yolo.find_configured, ".txt"),
        (coco.find, ".json"),
        (voc.find, ".xml"),
        (yolo.find, ".txt"),
    ]
    with hinting(hint := _layouts(tree)):
        # A folder of another name comes last, since it may hold some detector's results.
        for any_folder in (False, True):
            tree.any_folder = any_folder
            tries = (find(tree) for find, suffix in readers if suffix not in unread)
            if found := next(filter(None, tries), None):
                break
    if found is None:
        return None, list(unread.values())
    for split in found.splits.values():
        if isinstance(split, RawSplit):
            split.hint = hint
    return found._replace(hint=hint), []


def _labels(tree: Tree, suffix: str) -> list[Path]:
    """A few of the files that would be taken for labels."""
    files = label_files(tree.files, suffix)
    if suffix == ".txt":
        files = [file for file in files if is_inside(file, LABEL_FOLDERS)] or files
    if suffix == ".json" and any(_variant([one], suffix) is None for one in coco.label_files(tree)):
        return []
    return [tree.root / file for file in files[:: 1 + len(files) // _SAMPLED_FILES]]


def _variant(files: list[Path], suffix: str) -> str | None:
    """The format that most of these files have, if it is one that is not supported."""
    starts = [start for file in files if (start := beginning(file).strip())]
    for (kind, name), pattern in _NOT_READ.items():
        matches = (re.search(pattern, start, re.MULTILINE) for start in starts if kind == suffix)
        if 2 * sum(map(bool, matches)) > len(starts):
            return name
    return None


def _layouts(tree: Tree) -> str:
    """What to add to an error, if the folder holds labels of several kinds."""
    seen = dict(zip(["COCO"], map(str, coco.label_files(tree)), strict=False))
    for suffix, kind in ((".txt", "text files"), (".xml", "Pascal VOC")):
        for file in label_files(tree.files, suffix):
            if role := next((s for s in file.split("/")[:-1] if s.lower() in LABEL_FOLDERS), None):
                seen.setdefault(f"{kind} in {role}/", str(tree.root / file.rpartition("/")[0]))
            elif suffix == ".xml":
                seen.setdefault(kind, str(tree.root / file.rpartition("/")[0]))
    if len(seen) < 2:
        return ""
    listed = ", ".join(f"{kind} ({place})" for kind, place in seen.items())
    return f"\nThe folder holds several layouts: {listed}. Name one's file or folder to read it."
