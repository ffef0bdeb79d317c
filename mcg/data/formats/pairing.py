"""Which label file belongs to which image.

Take the folders that only say "images" or "labels" out of two paths, and partners are left with the
same key: `val/a` for `val/images/a.jpg` and `labels/val/a.txt`. Where that leaves labels without
images, one folder of any name, such as `photos`, may stand in the place of either.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

from mcg.data.formats.split_names import split_name
from mcg.errors import UserError

IMAGE_FOLDERS = frozenset({"images", "jpegimages", "imgs"})
LABEL_FOLDERS = frozenset({"annotations", "labels", "xmls"})
ROLE_FOLDERS = IMAGE_FOLDERS | LABEL_FOLDERS


def key_of(file: str) -> str:
    folder, _, name = file.rpartition("/")
    # macOS and Linux spell an accented letter differently.
    return unicodedata.normalize("NFC", "/".join([*steps_of(folder), name.rpartition(".")[0]]))


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def is_inside(file: str, folders: Collection[str]) -> bool:
    return any(folder in folders for folder in file.lower().split("/")[:-1])


def pair(images: Sequence[str], labels: Sequence[str]) -> dict[str, list[str]]:
    """The label files that have images, each with all that it could label."""
    by_key = defaultdict(list)
    for image in images:
        by_key[key_of(image)].append(image)
    pairs = {label: by_key[key] for label in labels if (key := key_of(label)) in by_key}
    # A folder that pairs in the usual way is not tried in another.
    settled = {folder_of(file) for label, found in pairs.items() for file in (label, *found)}
    loose = [label for label in labels if folder_of(label) not in settled]
    near = defaultdict(list)
    for image in images if loose else ():
        if folder_of(image) not in settled:
            for steps in _near_keys(image, any_folder=True):
                near[steps].append(image)
    with_images = set(map(folder_of, images))
    for label in loose:
        named = is_inside(label, LABEL_FOLDERS)
        if named or not (settled or folder_of(label) in with_images):
            keys = _near_keys(label, any_folder=not named)
            if found := next((near[steps] for steps in keys if steps in near), None):
                pairs[label] = found
    for label, found in pairs.items():
        if len(found) > 1:
            pairs[label] = [image for image in found if is_inside(image, IMAGE_FOLDERS)] or found
    return pairs


def labels_by_image(pairs: dict[str, list[str]], root: Path) -> dict[str, str]:
    """Refuses what is ambiguous."""
    labels: dict[str, str] = {}
    for label, (image, *rivals) in pairs.items():
        if rivals:
            raise UserError(
                f"{root / label}: could label {image} or {rivals[0]}. Rename or remove one, or "
                "call the folder that was labelled `images`."
            )
        if (rival := labels.setdefault(image, label)) != label:
            raise UserError(f"{root / label}: labels the same image as {rival}. Keep one.")
    return labels


@lru_cache(maxsize=4096)
def steps_of(folder: str) -> tuple[str, ...]:
    """Its folders, but for those that only say "images" or "labels"."""
    steps = unicodedata.normalize("NFC", folder).split("/") if folder else ()
    return tuple(step for step in steps if step.lower() not in ROLE_FOLDERS)


def _near_keys(file: str, any_folder: bool) -> list[tuple[str, ...]]:
    """Its key with each split in one spelling, then with one of its folders taken out."""
    *folders, stem = key_of(file).split("/")
    steps = [(folder.isalpha() and split_name(folder)) or folder for folder in folders]
    keys = [(*steps, stem)]
    keys += [(*steps[:at], *steps[at + 1 :], stem) for at in range(len(steps)) if any_folder]
    return list(dict.fromkeys(keys))
