"""Holds what a capture may still keep once its trace is full."""

from collections import deque
from collections.abc import Iterable, Iterator

from tracetool.capture.first_nans import FirstNans
from tracetool.capture.overflow import Overflow
from tracetool.capture.priorities import BEFORE_A_CRASH, Budget, Priorities
from tracetool.trace.events import Event, Range, Unrecorded
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.records import dispatch_record, encode
from tracetool.trace.validity import check_dispatch

_MOST_EVENT_BYTES = 32 << 20


class LateDispatches:
    """Keeps, of all that comes after the limit, the events, the latest dispatches, and those with a priority."""

    def __init__(self, limit: int, overflow: Overflow, priorities: Priorities) -> None:
        self._priorities = priorities
        self._budgets = (
            (priorities.first_of_pipelines, Budget(limit, overflow.frame_size)),
            (priorities.first_of_sizes, Budget(limit, overflow.frame_size)),
        )
        self._event_room = min(limit // 4, _MOST_EVENT_BYTES)
        self._nans = FirstNans()
        self._passing: deque[int] = deque()
        """Those that are held only because a crash may follow."""
        self.held: dict[int, Dispatch] = {}
        self.events: list[Event] = []
        self.stand_ins: dict[int, list[Event]] = {}
        self.event_bytes = 0

    @property
    def has_all_events(self) -> bool:
        return self.event_bytes <= self._event_room

    def add_event(self, event: Event) -> None:
        if self._has_room_for([event]):
            self.events.append(event)

    def add(self, dispatch: Dispatch) -> None:
        check_dispatch(dispatch)
        dispatch_record(dispatch, 0)  # Refuses now what a trace would refuse at the end.
        number = self._priorities.count
        self._nans.examine(number, dispatch)
        self._priorities.add(dispatch)
        self.held[number] = dispatch
        if self._has_room_for(stand_in := list(stand_in_for(dispatch))):
            self.stand_ins[number] = stand_in
        while self._passing and self._passing[0] < number - BEFORE_A_CRASH:
            del self.held[self._passing.popleft()]
        is_first = any(firsts[-1:] == [number] and budget.admits(dispatch) for firsts, budget in self._budgets)
        if dispatch.failure:
            self._passing.clear()
        elif not is_first and number not in (self._nans.producer, self._nans.reader):
            self._passing.append(number)

    def first_nans(self, early: Trace) -> list[int]:
        """The early dispatches are examined only now, so that a trace which fits its limit costs nothing."""
        nans = FirstNans()
        for number, dispatch in enumerate(early.dispatches):
            nans.examine(number, dispatch)
        pairs = (nans.producer, self._nans.producer), (nans.reader, self._nans.reader)
        firsts = (late if first is None else first for first, late in pairs)
        return [number for number in firsts if number is not None]

    def _has_room_for(self, events: Iterable[Event]) -> bool:
        if self.has_all_events:
            self.event_bytes += sum(len(encode(event)) + 4 for event in events)
        return self.has_all_events


def stand_in_for(dispatch: Dispatch) -> Iterator[Event]:
    """The event that says what a dispatch that is left out may have touched. An unsupported one has its own."""
    if (reflection := dispatch.reflection) is None:
        return
    ranges = {
        buffer: Range(buffer.resource, buffer.resource_offset, buffer.size)
        for buffer in dispatch.buffers
        if buffer.resource is not None
    }
    writes = tuple(each for buffer, each in ranges.items() if dispatch.is_written(buffer))
    yield Unrecorded(
        "vkCmdDispatch",
        None if reflection.reads_addresses or reflection.writes_addresses else tuple(ranges.values()),
        None if reflection.writes_addresses else writes,
    )
