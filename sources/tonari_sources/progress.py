"""How long jobs say what they are doing."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Called with a stage's name, how much of it is done, and its size if that is known."""


def silently(stage: str, done: int, total: int | None) -> None:
    pass
