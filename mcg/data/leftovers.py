"""Clearing away what a killed command left, which for a data set is gigabytes, and hidden."""

import glob
import shutil
from pathlib import Path

from mcg.files import PARTIAL_SUFFIX


def drop_leftovers(folder: Path) -> None:
    """Call it once `folder` is filled: no other scratch folder can take its place after that."""
    folder = folder.resolve()
    for left in folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
        shutil.rmtree(left, ignore_errors=True)
