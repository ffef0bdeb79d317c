"""VisDrone-VID and MOT: a folder of frames for each sequence, and one text file for all of them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats import visdrone
from mcg.data.formats.base import Entry, FoundDataset, Labels, RawSplit, Vocabulary, distinct
from mcg.data.formats.layout import Tree, label_files, names_of
from mcg.data.formats.pairing import folder_of, steps_of
from mcg.data.formats.split_names import splits_of
from mcg.data.formats.table import NumberRows, first_true
from mcg.data.formats.text import read_lines
from mcg.data.problems import Problem, Problems
from mcg.detections.class_map import IGNORED
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.geometry.boxes import xywh_to_xyxy

_COLUMNS = "frame,id,left,top,width,height,score,class"
_VIDEO_LABELS = re.compile(r"(.*/)?annotations/([^/]+)\.txt", re.IGNORECASE)
_MOT_LABELS = re.compile(r"(.*/)?gt/gt\.txt")


@dataclass
class _Sequence:
    file: Path
    frames: list[str]  # from the root
    is_visdrone: bool

    @cached_property
    def rows(self) -> NDArray[np.float64]:
        """(N, 8), as `_COLUMNS`."""
        table = NumberRows(self.file, sequence=True)
        if (row := first_true((table.widths < 8) | (table.widths > 10))) is not None:
            raise UserError(
                f"{table.place(row)}: {table.widths[row]} values, where a sequence's labels have "
                f"{_COLUMNS} and up to two more."
            )
        rows = table.first(8)
        if not self.is_visdrone:
            # In MOT15 the eighth value is -1 or a position in the world, and there is one class.
            in_world = (table.widths == 10).all() and (rows[:, 7] % 1 != 0).any()
            rows[in_world | (rows[:, 7] == -1), 7] = 1
        if (row := first_true((rows[:, [0, 7]] % 1 != 0).any(1))) is not None:
            raise UserError(f"{table.place(row)}: its frame and its class must be whole numbers.")
        return rows

    def place(self, row: int) -> str:
        return f"{self.file}: row {row + 1}"

    def numbers(self) -> dict[int, str]:
        """The frames by the numbers that the rows give them."""
        digits = [re.findall(r"\d+", Path(frame).stem) for frame in self.frames]
        order = sorted(range(len(digits)), key=lambda at: list(map(int, digits[at])))
        in_order = {number: self.frames[at] for number, at in enumerate(order, 1)}
        named = {int(own[-1]): f for own, f in zip(digits, self.frames, strict=True) if own}
        used = set(self.rows[:, 0].astype(int).tolist())
        if len(named) == len(self.frames):
            if 0 in named and 0 not in used:  # CVAT names its frames from 0
                return {number + 1: frame for number, frame in named.items()}
            if 1 in named or used <= set(named):
                return named
        if used <= set(in_order):
            return in_order
        if len(named) == len(self.frames) and used & set(named):
            return named  # some of a longer sequence's frames
        raise UserError(
            f"{self.file}: labels the frames {min(used)} to {max(used)}, which are not the "
            f"{len(self.frames):,} in {folder_of(self.frames[0])}. Name each image by its number."
        )


class _MotVocabulary(Vocabulary):
    """The names in gt/labels.txt or, without it, the numbers in use. MOT's own 1 is a person."""

    def __init__(self, sequences: list[_Sequence]) -> None:
        self.sequences = sequences

    def collect(self) -> Classes:
        files = [one.file.with_name("labels.txt") for one in self.sequences]
        lists = {tuple(row for _, row in read_lines(f)): f for f in files if f.is_file()}
        if len(lists) > 1:
            first, second, *_ = lists.values()
            raise UserError(f"{first} and {second} name other classes. Make them the same.")
        if lists:
            names = distinct(dict(enumerate(next(iter(lists)), 1)))
            return Classes(tuple(names.values()), tuple(names))
        used = np.concatenate([one.rows[one.rows[:, 6] != 0, 7] for one in self.sequences])
        ids = tuple(np.unique(used).astype(int).tolist())
        return Classes(("pedestrian",) if ids == (1,) else tuple(map(str, ids)), ids)


class SequenceSplit(RawSplit):
    def __init__(
        self, name: str, root: Path, sequences: list[_Sequence], vocabulary: _MotVocabulary
    ) -> None:
        self.name, self.root, self.sequences, self.vocabulary = name, root, sequences, vocabulary

    def list_entries(self, problems: Problems) -> list[Entry]:
        sources = {}
        for one in self.sequences:
            frames, numbers = one.numbers(), one.rows[:, 0]
            order = np.argsort(numbers, kind="stable")
            ordered = numbers[order]
            for number, frame in sorted(frames.items()):
                sources[frame] = one, order[slice(*ordered.searchsorted([number, number + 1]))]
            for number in np.setdiff1d(numbers, list(frames)):
                problems.add(Problem.MISSING_IMAGE, f"{one.file}: frame {number:.0f}")
        return list(map(Entry, names_of(list(sources), self.root), sources, sources.values()))

    def sequence_of(self, position: int) -> str:
        return str(self.entries[position].source[0].file)

    def read_labels(
        self, source: tuple[_Sequence, NDArray[np.int64]], size: tuple[int, int], problems: Problems
    ) -> Labels:
        one, positions = source
        rows = one.rows[positions, 2:]

        def place(box: int) -> str:
            return one.place(positions[box])

        if one.is_visdrone:
            return visdrone.labels_of(rows, place, problems)
        known = {key: label for label, key in enumerate(self.vocabulary.classes.ids)}
        labels = np.array([known.get(key, IGNORED) for key in rows[:, 5].tolist()], np.int64)
        flagged = rows[:, 4] == 0
        if (row := first_true((labels < 0) & ~flagged)) is not None:
            raise UserError(f"{place(row)}: class {rows[row, 5]:g} is not in labels.txt.")
        return Labels(xywh_to_xyxy(rows[:, :4]), labels, place, flagged=flagged)


def find(tree: Tree) -> FoundDataset | None:
    frames = defaultdict(list)
    for image in tree.images:
        frames[folder_of(image)].append(image)
    found: dict[tuple[str, ...], list[_Sequence]] = defaultdict(list)  # by the folder above them
    for file in label_files(tree.files, ".txt"):
        if mot := _MOT_LABELS.fullmatch(file):
            top = mot[1] or ""
            above, folders = folder_of(top.rstrip("/")), [f"{top}img1", f"{top}images"]
        elif video := _VIDEO_LABELS.fullmatch(file):
            top = video[1] or ""
            above, folders = top.rstrip("/"), [f"{top}sequences/{video[2]}"]
        else:
            continue
        if images := next((frames[folder] for folder in folders if folder in frames), None):
            found[steps_of(above)].append(_Sequence(tree.root / file, images, not mot))
    sequences = [one for some in found.values() for one in some]
    if not sequences:
        return None
    if len({one.is_visdrone for one in sequences}) > 1:
        raise UserError(f"{tree.folder}: holds both MOT and VisDrone sequences. Name one's folder.")
    names = splits_of(found)
    by_split: dict[str, list[_Sequence]] = defaultdict(list)
    for steps, some in found.items():
        by_split[names[steps] or tree.name_rest([*filter(None, names.values())])] += some
    mots = _MotVocabulary(sequences)
    splits = {name: SequenceSplit(name, tree.root, some, mots) for name, some in by_split.items()}
    if sequences[0].is_visdrone:
        return FoundDataset("visdrone-video", visdrone.CLASSES, splits)
    return FoundDataset("mot", mots, splits)
