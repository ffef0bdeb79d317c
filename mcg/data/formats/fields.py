"""The fields beside a box that turn it, or say not to count it. All formats share them."""

from collections.abc import Iterable

from mcg.data.formats.text import is_set, number
from mcg.errors import UserError

FLAGS = frozenset({"difficult", "ignore", "ignored", "iscrowd"})
ANGLES = frozenset({"angle", "theta"})  # of unknown unit
TELLING = FLAGS | ANGLES | {"rotation"}


def rotation_and_flag(fields: Iterable[tuple[object, object]], place: str) -> tuple[float, bool]:
    """Degrees about the centre, and whether the box is not to be counted. Names may repeat."""
    degrees, flagged = 0.0, False
    for key, value in fields:
        if (name := str(key).strip().lower()) not in TELLING or not str(value or "").strip():
            continue
        if name in FLAGS:
            flagged |= is_set(value)
        elif name == "rotation":
            degrees = degrees or number(value, f"{place}, {name}")
        elif _turns(value):
            raise UserError(
                f'{place}: its "{name}" could be in degrees or in radians. Give it as "rotation", '
                "in degrees about the centre, or remove it if the box is upright."
            )
    return degrees, flagged


def _turns(angle: object) -> bool:
    try:
        return float(str(angle)) != 0
    except ValueError:  # a point of view, such as "front"
        return False
