"""The classes of a data set or a detector."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Classes:
    """Class names, and the ids that the source format gives them, which results carry."""

    names: tuple[str, ...]
    ids: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.names)
