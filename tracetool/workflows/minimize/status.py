"""How long work tells of its progress."""

from collections.abc import Callable

Status = Callable[[str, str], object]
"""Is told the stage, and a detail that changes with each step."""


def quiet(stage: str, detail: str) -> None:
    pass
