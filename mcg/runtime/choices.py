"""Arguments from Python, which no command line parser has checked."""

from typing import Any, get_args

from mcg.errors import UserError


def check_choice(option: str, value: object, choices: Any) -> None:
    """Refuse a `value` that is neither None nor one of the `Literal` type `choices`."""
    if value is not None and value not in get_args(choices):
        raise UserError(f"{option} {value}: give one of {', '.join(get_args(choices))}.")
