from pathlib import Path
from typing import Literal

from mcg.data.download import MIRROR, download_visdrone


def run(name: Literal["visdrone"], folder: Path, /, mirror: str = MIRROR) -> None:
    """Fetch and unpack a public data set. The same command again resumes.

    Args:
        name: The data set: VisDrone2019-DET's train, val and test-dev, for non-commercial use.
        folder: Where to put it.
        mirror: The address of a folder that holds the archives.
    """
    print(f"Ready: mcg stats {download_visdrone(folder, mirror)}")
