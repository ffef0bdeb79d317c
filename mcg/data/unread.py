"""Labelled images in a data set's folder that its layout leaves out."""

import os
from pathlib import Path

from mcg.data.dataset import Dataset
from mcg.data.formats.base import RawSplit
from mcg.data.formats.layout import Tree, label_files
from mcg.data.formats.pairing import folder_of, pair
from mcg.data.views import unchanged
from mcg.runtime.console import counted, notice


def tell_unread(dataset: Dataset) -> None:
    """Such as a val in another format than train, or a flight that data.yaml does not list."""
    splits = [one for one in map(unchanged, dataset.splits.values()) if isinstance(one, RawSplit)]
    if not (splits and isinstance(dataset.path, Path) and dataset.path.is_dir()):
        return
    tree = Tree(dataset.path)
    folders = {(split.root, folder_of(one.image)) for split in splits for one in split.entries}
    used = {os.path.realpath(root / folder) for root, folder in folders}
    unused = {
        f for f in set(map(folder_of, tree.images)) if os.path.realpath(tree.root / f) not in used
    }
    if not unused:
        return
    labelled = {
        image
        for suffix in (".txt", ".xml")
        for images in pair(tree.images, label_files(tree.files, suffix)).values()
        if all(folder_of(image) in unused for image in images)
        for image in images
    }
    if labelled:
        notice(
            f"Skipping {counted(len(labelled), 'labelled image')} outside this {dataset.format} "
            f"data set (first: {tree.root / min(labelled)}). Give them its format and layout."
        )
