"""The checks of a trace's events, which may come from a stranger.

Events name what the application did, faults included, so a range may pass the end of its resource, and a number may be
one that no earlier event gave. Their users must allow for both.
"""

from collections.abc import Sequence

import msgspec

from tracetool.errors import TraceError
from tracetool.trace.events import Dispatched, Event
from tracetool.trace.faults import SchemaError
from tracetool.trace.model import Timeline

_U64_END = 1 << 64


def read_timeline(events: Sequence[Event], dispatch_count: int) -> Timeline:
    """The timeline of the `events` in a trace.yaml."""
    seen = 0
    for place, event in enumerate(events):
        try:
            check_event(event, dispatch_count, seen)
        except TraceError as error:
            raise SchemaError(["events", place], str(error)) from None
        seen += isinstance(event, Dispatched)
    if seen < dispatch_count:
        raise SchemaError(["events"], f"dispatch {seen} needs an event: `{{event: Dispatched, index: {seen}}}`")
    return Timeline(tuple(events), dispatch_count)


def check_event(event: Event, dispatch_count: int, next_dispatch: int | None = None) -> None:
    _check_numbers(event)
    if isinstance(event, Dispatched):
        if event.index >= dispatch_count:
            raise TraceError(f"there is no dispatch {event.index}; the trace has {dispatch_count}, counted from 0")
        if next_dispatch not in (None, event.index):
            raise TraceError(f"events list each dispatch once and in order, so {next_dispatch} comes next")


def _check_numbers(part: msgspec.Struct | tuple[object, ...]) -> None:
    """Every number of an event is a handle, a mask or a VkDeviceSize."""
    for value in part if isinstance(part, tuple) else msgspec.structs.astuple(part):
        if type(value) is int:
            if not 0 <= value < _U64_END:
                raise TraceError(f"{value} does not fit in u64")
        elif isinstance(value, tuple | msgspec.Struct):
            _check_numbers(value)
