"""Reading users' text and YAML files, with messages that name the file and the line."""

from pathlib import Path
from typing import Any

import yaml

from mcg.errors import UserError
from mcg.runtime.limits import MAX_LABEL_BYTES


def read_bytes(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    if (size := file.stat().st_size) > limit:
        raise UserError(
            f"{file}: {size / 2**20:,.0f} MiB is over the limit of {limit // 2**20:,} MiB "
            "for this kind of file. Split it, or remove it if it holds no labels."
        )
    return file.read_bytes()


def read_text(file: Path, limit: int = MAX_LABEL_BYTES) -> str:
    try:
        return read_bytes(file, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_text(file, error) from None


def not_text(file: Path, error: UnicodeDecodeError) -> UserError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return UserError(f"{file}:{line}: not UTF-8 text. Save the file as UTF-8.")


def too_deep(file: Path | str) -> UserError:
    """What to raise for a parser's RecursionError."""
    return UserError(f"{file}: its lists or mappings are nested too deeply to read.")


def read_yaml(file: Path, typed: bool = False) -> Any:
    """Unless `typed`, every value stays text, so that a class called "no" stays one."""
    try:
        return yaml.load(read_bytes(file), yaml.SafeLoader if typed else yaml.BaseLoader)
    except RecursionError:
        raise too_deep(file) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}:{mark.line + 1}" if mark else file
        cause = getattr(error, "problem", "save it as UTF-8")
        raise UserError(f"{place}: not valid YAML: {cause}.") from None
