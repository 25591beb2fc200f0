"""Selects a trace's dispatches by index and range, and defines the progress callback."""

from collections.abc import Callable, Iterable

from tracetool.errors import TracetoolError
from tracetool.trace.model import Trace

Progress = Callable[[], object]
"""Called once for each piece of work that is done."""

Status = Callable[[str, str], object]
"""Receives the progress: the stage, and a detail that changes with each step."""

Selection = Iterable[int | slice]
"""Indices, and slices of them, whose ends may be open."""


def quiet(stage: str, detail: str) -> None:
    pass


def select(trace: Trace, selection: Selection | None) -> list[int]:
    """The chosen indices, in order and once each. A slice may end beyond the trace, but not start there."""
    every = range(len(trace.dispatches))
    if selection is None:
        return list(every)
    chosen: set[int] = set()
    for part in selection:
        start = (part.start or 0) if isinstance(part, slice) else part
        if not 0 <= start < len(every):
            has = f"its dispatches are 0 to {every[-1]}" if every else "it has none"
            raise TracetoolError(f"{trace.name or 'the trace'} has no dispatch {start}; {has}")
        chosen.update(every[part] if isinstance(part, slice) else [part])
    return sorted(chosen)
