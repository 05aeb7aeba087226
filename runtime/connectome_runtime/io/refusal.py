"""How a reader turns a file down."""

from collections.abc import Sequence
from pathlib import Path

from connectome_runtime.errors import InputError


class Refusal(InputError):
    """Keeps the path apart from the cause: a path can name a patient, so results leave it out."""

    def __init__(self, path: Path, cause: str, remedy: str) -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = path, cause, remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}; {self.remedy}"


def listed(items: Sequence[object], most: int = 6) -> str:
    """The first few items, for a one-line message."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def dimensions(shape: Sequence[object]) -> str:
    return " x ".join(map(str, shape))
