"""Writes a capture's trace within --max-size.

Up to the limit everything goes into the trace, which a kill leaves valid. Later dispatches wait beside it for as long
as they may matter. At the end, a second trace is written from the two, and takes the place of the first.
"""

import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from tracetool.capture.first_nans import FirstNans
from tracetool.capture.overflow import Overflow
from tracetool.capture.priorities import BEFORE_A_CRASH, Budget, Priorities, what_was_left_out
from tracetool.errors import TracetoolError
from tracetool.trace.data import Bytes, Data, digest, for_chunks
from tracetool.trace.events import Dispatched, Event, Range, Unrecorded
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.records import dispatch_record, encode
from tracetool.trace.validity import check_dispatch
from tracetool.trace.writer import TraceWriter

_MOST_EVENT_BYTES = 32 << 20
_EMPTY_TRACE_SIZE = 16 << 10
_ONLY_THE_FIRST = "The trace reached the size limit that --max-size sets, and has only the dispatches up to there."
_NO_EVENTS = "The run's events did not fit the size limit, so what lay between the dispatches is unknown."


class LimitedWriter:
    """Only `store`, `store_chunk` and `join` may be called from several threads at once."""

    def __init__(self, path: Path, force: bool, limit: int) -> None:
        self._path, self._force, self._limit = path, force, limit
        self.trace = TraceWriter(path, force)
        self._overflow = Overflow(self.trace)
        self._priorities = Priorities()
        self._is_full = False
        self._late: _LateDispatches | None = None
        self.notes: list[str] = []
        self.kept: list[int] | range = range(0)
        """After `finish`: the numbers of the dispatches that `trace` has."""

    @property
    def count(self) -> int:
        return self._priorities.count

    def store_chunk(self, content: Bytes) -> bytes:
        if self._has_room():
            return self.trace.store_chunk(content)
        return self._overflow.store_chunk(digest(content), content)

    def join(self, digests: list[bytes], size: int) -> Data:
        return (self._overflow if self._is_full else self.trace).join(digests, size)

    def store(self, content: Bytes) -> Data:
        return self.join(for_chunks(content.size, lambda part: self.store_chunk(content[part])), content.size)

    def add_event(self, event: Event) -> None:
        """A dispatch goes where its event went."""
        if not self._late and not self._has_room():
            self._late = _LateDispatches(self._limit, self._overflow, self._priorities)
            self.trace.note(_ONLY_THE_FIRST)
        (self._late or self.trace).add_event(event)

    def add(self, dispatch: Dispatch) -> None:
        if self._late:
            self._late.add(dispatch)
        else:
            self.trace.add(dispatch)
            self._priorities.add(dispatch)

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.trace.note(text)

    def finish(self, ended_badly: bool) -> None:
        """Leaves `trace` to be closed."""
        self.kept = range(self.trace.count)
        if self.count and (self._late or not self._has_room()):
            try:
                self._rewrite(self._late or _LateDispatches(self._limit, self._overflow, self._priorities), ended_badly)
            except (OSError, TracetoolError) as error:
                self.notes += [_ONLY_THE_FIRST] if self._late else []
                reason = getattr(error, "strerror", None) or type(error).__name__  # Its text may hold a path.
                self.note(f"The dispatches that matter most could not be saved: {reason}.")
        shutil.rmtree(self._overflow.folder, ignore_errors=True)

    def _has_room(self) -> bool:
        if self.trace.stored_size >= self._limit:
            self._is_full = True
        return not self._is_full

    def _rewrite(self, late: "_LateDispatches", ended_badly: bool) -> None:
        from tracetool.trace.reader import open_trace

        self.trace.flush()
        early = open_trace(self.trace.staging)
        early_events = early.timeline.events if early.timeline else ()

        def dispatch(number: int) -> Dispatch:
            return late.held[number] if number in late.held else early.dispatches[number]

        stand_ins = sum(len(encode(event)) for each in early.dispatches for event in _stand_in(each))
        event_bytes = late.event_bytes + stand_ins + sum(len(encode(event)) + 4 for event in early_events)
        has_events = late.has_all_events and event_bytes <= self._limit // 4
        budget = Budget(self._limit - _EMPTY_TRACE_SIZE - (event_bytes if has_events else 0), self._overflow.frame_size)
        ranked = self._priorities.ranked(late.first_nans(early), ended_badly)
        kept: set[int] = set()
        for number in dict.fromkeys(chain(*ranked.values(), reversed(late.held), range(self.trace.count))):
            is_there = number < self.trace.count or number in late.held
            if is_there and budget.admits(dispatch(number), at_any_cost=not kept):
                kept.add(number)

        notes = [what_was_left_out(self._limit, self.count, kept, ranked)] if len(kept) < self.count else []
        notes += [] if has_events else [_NO_EVENTS]
        final = TraceWriter(self._path, self._force)
        try:
            for event in chain(early_events, late.events) if has_events else ():
                if not isinstance(event, Dispatched):
                    final.add_event(event)
                elif event.index in kept:
                    final.add_event(Dispatched(final.count, event.indirect))
                    final.add(dispatch(event.index))
                else:
                    is_late = event.index in late.stand_ins
                    for each in late.stand_ins[event.index] if is_late else _stand_in(dispatch(event.index)):
                        final.add_event(each)
            for number in () if has_events else sorted(kept):
                final.add(dispatch(number))
            for text in self.notes + notes:
                final.note(text)
        except BaseException:
            final.discard()
            raise
        self.trace.discard()
        self.trace, self.kept = final, sorted(kept)
        self.notes += notes


class _LateDispatches:
    """Of all that comes after the limit: the events, the latest dispatches, and those that have a priority."""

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
        if self._has_room_for(stand_in := list(_stand_in(dispatch))):
            self.stand_ins[number] = stand_in
        while self._passing and self._passing[0] < number - BEFORE_A_CRASH:
            del self.held[self._passing.popleft()]
        is_first = any(firsts[-1:] == [number] and budget.admits(dispatch) for firsts, budget in self._budgets)
        if dispatch.failure:
            self._passing.clear()
        elif not is_first and number not in (self._nans.maker, self._nans.reader):
            self._passing.append(number)

    def first_nans(self, early: Trace) -> list[int]:
        """The early dispatches are examined only now, so that a trace which fits its limit costs nothing."""
        nans = FirstNans()
        for number, dispatch in enumerate(early.dispatches):
            nans.examine(number, dispatch)
        pairs = (nans.maker, self._nans.maker), (nans.reader, self._nans.reader)
        firsts = (late if first is None else first for first, late in pairs)
        return [number for number in firsts if number is not None]

    def _has_room_for(self, events: Iterable[Event]) -> bool:
        if self.has_all_events:
            self.event_bytes += sum(len(encode(event)) + 4 for event in events)
        return self.has_all_events


def _stand_in(dispatch: Dispatch) -> Iterator[Event]:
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
