"""The size of the network's input. Imports no torch."""

import re
from dataclasses import dataclass

from mcg.errors import UserError
from mcg.runtime.console import notice

STRIDE = 32  # of the coarsest map
MAX_SIDE = 8192


@dataclass(frozen=True)
class Size:
    """The network's input size, to which images are stretched."""

    height: int
    width: int

    @staticmethod
    def parse(text: "str | int | Size") -> "Size":
        """Read N or HxW. A side that 32 does not divide is rounded up, with a notice."""
        match = re.fullmatch(r"(\d+)(?:[x×](\d+))?", str(text).strip().lower())
        sides = [int(match[1]), int(match[2] or match[1])] if match else [0]
        if not all(0 < side <= MAX_SIDE for side in sides):
            raise UserError(
                f"size {text}: give N or HxW, such as 640 or 736x1280, up to {MAX_SIDE}."
            )
        size = Size(*(-(-side // STRIDE) * STRIDE for side in sides))
        if size != Size(*sides):
            notice(f"Size {text} becomes {size}, since each side must be a multiple of {STRIDE}.")
        return size

    def __str__(self) -> str:
        return str(self.height) if self.height == self.width else f"{self.height}x{self.width}"
