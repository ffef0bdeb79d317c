"""Which folders are splits. A class may be called `train`, and a flight `field test`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

_SPLIT = re.compile(
    r"(?:^|[-_ .])(trainval|train|val|test(?:set)?[-_ ]?(?:dev|challenge)|test)(?:ing|id|idation)?"
    r"(?:[-_ .]?(?:\d+|set|data|images|labels|annotations|coco))*$"
)
_SURE = re.compile(r"(val|valid|validation|test|testing)(20\d\d)?", re.IGNORECASE)


@lru_cache(maxsize=1024)
def split_name(name: str) -> str | None:
    """The plain name of `valid`, `val2017`, `VisDrone2019-DET-val` and the like, or None."""
    match = _SPLIT.search(name.lower())
    return re.sub(r"test.*(dev|challenge)", r"test-\1", match[1]) if match else None


def split_of(file: str) -> str | None:
    """The split whose folder a file is in: train for train/wind-test/ and for wind-test/train/."""
    folders = [folder for folder in file.split("/")[:-1] if split_name(folder)]
    return _choose(folders)


def lone_split(name: str) -> str | None:
    """As `split_name`, for a folder or file with nothing beside it to say what it is."""
    return split_name(name) if _are_splits([name]) else None


def splits_of(folders: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str | None]:
    """The split of each folder of labelled images, judged by what lies beside each of its steps."""
    folders, beside = set(folders), defaultdict(set)
    for steps in folders:
        for at, step in enumerate((*steps, "")):  # "" stands for the files in the folder itself
            beside[steps[:at]].add(step)
    splits = {parent: _are_splits(names) for parent, names in beside.items()}
    return {
        steps: _choose([step for at, step in enumerate(steps) if step in splits[steps[:at]]])
        for steps in folders
    }


def _are_splits(siblings: Collection[str]) -> set[str]:
    named = {name: split for name in siblings if (split := split_name(name))}
    if len(named) == len(siblings):
        prefixes = set(map(_prefix, named))
        tests = set(named.values()) == {"test"} and (len(named) > 1 or "" not in prefixes)
        # `field test` and `model train` are phrases; `my test` and `my train` are a pattern.
        phrases = len(prefixes) == len(named) > 1 and all(
            _prefix(name) and name[len(_prefix(name))] == " " for name in named
        )
        return set() if tests or phrases else set(named)
    # Among other names, it takes two of one pattern, as `train` and `val` are.
    by_prefix = defaultdict(set)
    for name, split in named.items():
        by_prefix[_prefix(name)].add(split)
    return {name for name in named if _SURE.fullmatch(name) or len(by_prefix[_prefix(name)]) > 1}


def _prefix(name: str) -> str:
    match = _SPLIT.search(name.lower())
    return name.lower()[: match.start()] if match else name


def _choose(folders: list[str]) -> str | None:
    plain = [folder for folder in folders if not _prefix(folder)]
    return split_name(plain[0] if plain else folders[-1]) if folders else None
