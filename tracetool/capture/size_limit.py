"""Writes a capture's trace within --max-size.

Up to the limit everything goes into the trace, which a kill leaves valid. Later dispatches wait beside it for as long
as they may matter. At the end, a second trace is written from the two, and takes the place of the first.
"""

import shutil
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from tracetool.capture.overflow import Overflow
from tracetool.capture.priorities import Budget, Priorities, what_was_left_out
from tracetool.errors import TracetoolError
from tracetool.trace.blobs import Cover
from tracetool.trace.data import Bytes, Data, for_chunks
from tracetool.trace.events import Dispatched, Event
from tracetool.trace.frames import HERE, Coder
from tracetool.trace.model import Dispatch
from tracetool.trace.records import encode
from tracetool.trace.writer import TraceWriter

if TYPE_CHECKING:  # The application waits for our imports, and few captures need this one.
    from tracetool.capture.late_dispatches import LateDispatches

_EMPTY_TRACE_SIZE = 16 << 10
_ONLY_THE_FIRST = "The trace reached the size limit that --max-size sets, and has only the dispatches up to there."
_NO_EVENTS = "The run's events did not fit the size limit, so what lay between the dispatches is unknown."


class LimitedWriter:
    """Writes a trace within a size limit. Only `store`, `store_chunks` and `join` are safe for several threads."""

    def __init__(self, path: Path, force: bool, limit: int) -> None:
        self._path, self._force, self._limit = path, force, limit
        self.trace = TraceWriter(path, force)
        self._overflow = Overflow(self.trace)
        self._priorities = Priorities()
        self._is_full = False
        self._late: LateDispatches | None = None
        self.notes: list[str] = []
        self.kept: list[int] | range = range(0)
        """After `finish`: the numbers of the dispatches that `trace` has."""

    @property
    def count(self) -> int:
        return self._priorities.count

    def store_chunks(
        self, contents: list[Bytes], covers: Sequence[Cover | None] = (), coder: Coder = HERE
    ) -> list[bytes]:
        if self._has_room(sum(content.size for content in contents[1:])):
            return self.trace.store_chunks(contents, covers, coder)
        if self._is_full:
            return self._overflow.store_chunks(contents, coder)
        return [name for content in contents for name in self.store_chunks([content])]  # The limit is near.

    def join(self, digests: list[bytes], size: int) -> Data:
        return (self._overflow if self._is_full else self.trace).join(digests, size)

    def store(self, content: Bytes) -> Data:
        return self.join(for_chunks(content.size, lambda part: self.store_chunks([content[part]])[0]), content.size)

    def add_event(self, event: Event) -> None:
        """A dispatch goes where its event went."""
        if not self._late and not self._has_room():
            self._late = self._start_late()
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
                self._rewrite(self._late or self._start_late(), ended_badly)
            except (OSError, TracetoolError) as error:
                self.notes += [_ONLY_THE_FIRST] if self._late else []
                reason = getattr(error, "strerror", None) or type(error).__name__  # Its text may hold a path.
                self.note(f"The dispatches that matter most could not be saved: {reason}.")
        shutil.rmtree(self._overflow.folder, ignore_errors=True)

    def _has_room(self, more: int = 0) -> bool:
        size = self.trace.stored_size
        if size >= self._limit:
            self._is_full = True
        return not self._is_full and size + more < self._limit

    def _start_late(self) -> "LateDispatches":
        from tracetool.capture.late_dispatches import LateDispatches

        return LateDispatches(self._limit, self._overflow, self._priorities)

    def _rewrite(self, late: "LateDispatches", ended_badly: bool) -> None:
        from tracetool.capture.late_dispatches import stand_in_for
        from tracetool.trace.reader import open_trace

        self.trace.flush()
        early = open_trace(self.trace.staging)
        early_events = early.timeline.events if early.timeline else ()

        def dispatch(number: int) -> Dispatch:
            return late.held[number] if number in late.held else early.dispatches[number]

        stand_ins = sum(len(encode(event)) for each in early.dispatches for event in stand_in_for(each))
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
                    for each in late.stand_ins[event.index] if is_late else stand_in_for(dispatch(event.index)):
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
