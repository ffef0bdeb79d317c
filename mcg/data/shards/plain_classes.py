"""How the classes of plain WebDataset tars get their names."""

from typing import NamedTuple

import msgspec

from mcg.data.formats.base import distinct
from mcg.data.formats.record import Category, Label
from mcg.data.shards.catalog import Contents, place_of
from mcg.data.shards.packed import read_index
from mcg.data.shards.store import Store
from mcg.detections.classes import Classes, clean_name, match_names, name_key
from mcg.errors import UserError
from mcg.runtime.limits import MAX_CLASSES

LIST, TABLE = "classes.txt", "classes.json"


class Naming(NamedTuple):
    classes: Classes
    positions: dict[Label, int]  # of each label as the samples write it


def naming(store: Store, tars: dict[str, Contents]) -> Naming:
    """From a file beside the tars, or else from the samples' categories, names or numbers."""
    used: dict[Label, str] = {}
    for file, contents in tars.items():
        for label, key in contents.labels:
            used.setdefault(label, place_of(store.locate(file), key))
    numbers = {label: n for label in used if (n := _number(label)) is not None}
    coco = any(contents.coco for contents in tars.values())
    source, names, ids = _from_files(store, set(numbers.values()), coco) or _from_samples(
        store, tars, used, numbers
    )
    if len(names) > MAX_CLASSES:
        raise UserError(f"{source}: {len(names):,} classes are over the limit of {MAX_CLASSES:,}.")
    names = distinct({number: clean_name(name) for number, name in sorted(names.items())})
    by_number = {number: position for position, number in enumerate(names)}
    by_name = dict(zip(used, match_names([*map(str, used)], [*names.values()]), strict=True))
    positions = {
        label: by_name[label]
        if label not in numbers or (isinstance(label, str) and label in names.values())
        else by_number.get(numbers[label], -1)
        for label in used
    }
    for label, position in positions.items():
        if position < 0:
            raise UserError(f"{used[label]}: its class {label!r} is not in {source}. Add it there.")
    return Naming(Classes(tuple(names.values()), ids or tuple(names)), positions)


class _Names(NamedTuple):
    source: str
    by_number: dict[int, str]
    ids: tuple[int, ...] = ()  # where results number the classes otherwise than the samples


def _from_files(store: Store, numbers: set[int], coco: bool) -> _Names | None:
    for file in (TABLE, LIST):
        if (content := store.read_if_there(file)) is None:
            continue
        source = store.locate(file)
        try:
            text = content.decode("utf-8-sig")
            listed = (
                [line for line in text.splitlines() if line.strip()]
                if file == LIST
                else msgspec.json.decode(text, type=list[str | Category] | dict[int, str])
            )
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UserError(
                f"{source}: {error}. It should be UTF-8 text: a name on each line of {LIST}, or "
                f'{{"1": "car", "2": "van"}} in {TABLE}.'
            ) from None
        if isinstance(listed, dict):
            return _Names(source, listed)
        if categories := [one for one in listed if isinstance(one, Category)]:
            return _Names(source, {one.id: one.name for one in categories})
        # COCO's ids count from 0 or from 1, and only the first or the last class tells which.
        first = int(coco and bool(numbers) and 0 not in numbers)
        if first and len(listed) not in numbers:
            raise UserError(
                f"{source}: does not say whether the category ids count from 0 or from 1. Write "
                f'{TABLE} as {{"1": "car", "2": "van"}}.'
            )
        return _Names(source, dict(enumerate(map(str, listed), first)))
    if store.read_if_there("index.json") and (index := read_index(store)):
        names, ids = ([entry[key] for entry in index["classes"]] for key in ("name", "id"))
        return _Names(store.locate("index.json"), dict(enumerate(names)), tuple(ids))
    return None


def _from_samples(
    store: Store, tars: dict[str, Contents], used: dict[Label, str], numbers: dict[Label, int]
) -> _Names:
    names: dict[int, str] = {}
    for file, contents in tars.items():
        for one in contents.categories:
            if name_key(names.setdefault(one.id, one.name)) != name_key(one.name):
                raise UserError(
                    f"{store.locate(file)}: category {one.id} is both {names[one.id]!r} and "
                    f"{one.name!r}. Give each category one id in all samples."
                )
    if names:
        return _Names('any sample\'s "categories"', names)
    spelt = {name_key(str(label)): str(label) for label in used if label not in numbers}
    if not spelt:
        if (least := min(numbers, key=numbers.__getitem__, default=0)) in used and int(least) < 0:
            raise UserError(f"{used[least]}: its class {least} is negative. Count from 0.")
        return _Names(store.locate(""), {number: str(number) for number in numbers.values()})
    if plain := [label for label in numbers if isinstance(label, int)]:
        raise UserError(
            f"{used[plain[0]]}: numbers its classes, and other samples name theirs. List the "
            f"names in {store.locate(LIST)}."
        )
    return _Names(store.locate(""), dict(enumerate(sorted([*spelt.values(), *map(str, numbers)]))))


def _number(label: Label) -> int | None:
    return label if isinstance(label, int) else int(label) if label.isdecimal() else None
