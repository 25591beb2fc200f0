"""Runs dispatches that the application left unordered as it did: on shared memory, with only its barriers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetool.devices.base import Device, MemoryBarrier, RunOptions
from tracetool.errors import UnsupportedError
from tracetool.trace.data import Data, Overlay, Zeros, differing_span
from tracetool.trace.model import Dispatch, Memory, Outputs
from tracetool.trace.ordering import Span, Use
from tracetool.verdict.views import views_of
from tracetool.workflows.chain.steps import Member

Mask = NDArray[np.bool_]

_ALIGNMENT = 256
"""Shared memory starts at a multiple of this in its allocation, so each descriptor keeps its alignment."""


class InOrder(NamedTuple):
    """A dispatch as it ran when each waited for the one before it."""

    member: Member
    fed: Dispatch
    outputs: Outputs | None
    """None if it did not finish, or they are withheld."""


def run_together(device: Device, runs: Sequence[InOrder], options: RunOptions, repeat: int) -> dict[int, str]:
    """Says, by dispatch, how the result departs from that of the runs in order. Raises UnsupportedError.

    It tells no values: with stale inputs, a shader may read out of bounds where the reference sees it stay inside.
    """
    for run in runs:
        if run.outputs is None:
            raise UnsupportedError(f"dispatch {run.member.index} has no outputs to pass on")
    shared = _SharedMemory(runs)
    commands: list[Dispatch | MemoryBarrier] = []
    for run in runs:
        if all(run.fed.groups):
            commands.append(shared.bind(run.fed))
        for dependency, span in (each for barrier in run.member.barriers if run is not runs[-1] for each in barrier):
            commands.append(MemoryBarrier(dependency, shared.ranges_of(span) if span else None))
    for _ in range(repeat):
        execution = device.run_together(commands, options)
        if execution.status == "unsupported":
            raise UnsupportedError(execution.reason)
        if execution.status != "ok":
            effects = {runs[-1].member.index: f"the result is a {execution.status} ({execution.reason})"}
        else:
            counts = shared.count_differences(runs, execution.outputs)
            effects = {index: f"{count:,} of its elements come out differently" for index, count in counts.items()}
        if effects:
            how = (
                f"when dispatches {runs[0].member.index} to {runs[-1].member.index} run with only the recorded barriers"
            )
            cause = _cause(runs, options.timeout)
            return {index: f"{how}, {effect}\n{cause}" for index, effect in effects.items()}
    return {}


def _cause(runs: Sequence[InOrder], timeout: float) -> str:
    """Bound ranges that overlap accuse nobody. The reference must see two dispatches touch the same bytes."""
    from tracetool.reference import Settings, evaluate
    from tracetool.verdict.footprint import Footprint

    by_index = {run.member.index: run for run in runs}

    @cache
    def footprint(index: int) -> Footprint:
        found = Footprint(by_index[index].fed)
        evaluate(by_index[index].fed, Settings(timeout=timeout, bounds=False, observers=(found,)))
        return found

    def touched(index: int, use: Use, other: Use) -> tuple[Mask, Mask]:
        """Which bytes it reads and writes, of those that the two uses share."""
        start, end = max(use.span.start, other.span.start), min(use.span.end, other.span.end)
        part = slice(start - use.span.start, end - use.span.start)
        return footprint(index).read[use.memory][use.range][part], footprint(index).written[use.memory][use.range][part]

    for later in (run.member for run in runs):
        for earlier in later.unordered_with:
            for first, second in product(by_index[earlier].member.uses, later.uses):
                if first.span.overlaps(second.span):
                    read, written = touched(earlier, first, second)
                    reads, writes = touched(later.index, second, first)
                    if (written & (reads | writes) | read & writes).any():
                        return (
                            f"the application has no sufficient barrier between dispatches {earlier} and "
                            f"{later.index}, which touch the same bytes; the chain goes on as if it had"
                        )
    return "the reference finds no bytes that they share; the order of atomics, a race or the driver may be the cause"


class _SharedMemory:
    """One memory for each stretch of an allocation that the dispatches use."""

    def __init__(self, runs: Sequence[InOrder]) -> None:
        every = [memory for run in runs for memory in run.fed.memories]
        if any(memory.allocation is None or memory.optimal for memory in every):
            raise UnsupportedError("one has matrices in an optimal layout, or memory that is no part of the run")
        self._spans: list[Span] = []
        for span in sorted(map(_span_of, every)):
            span = span._replace(start=span.start - span.start % _ALIGNMENT)
            if self._spans and self._spans[-1].overlaps(span):
                last = self._spans.pop()
                span = last._replace(end=max(last.end, span.end))
            self._spans.append(span)

        initial = [self._initial(span, runs) for span in self._spans]
        self._final = list(initial)
        for run in runs:
            places = [(use, self._place(use.span)[0]) for use in run.member.uses]
            for use, number in places:
                if _difference(self._final[number], self._spans[number], use, run.fed.memories[use.memory].before):
                    raise UnsupportedError(f"something else wrote to the inputs of dispatch {run.member.index}")
            for use, number in places:
                if run.outputs and (output := run.outputs.get(use.memory)):
                    self._final[number] = _written(self._final[number], self._spans[number], use, output)

        addresses: dict[int, int] = {}
        for memory in every:
            if memory.address is not None:
                number, offset = self._place(_span_of(memory))
                if addresses.setdefault(number, memory.address - offset) != memory.address - offset:
                    raise UnsupportedError("they reach the same memory at two device addresses")
        self._memories = tuple(Memory(each, address=addresses.get(n)) for n, each in enumerate(initial))

    def bind(self, dispatch: Dispatch) -> Dispatch:
        places = [self._place(_span_of(memory)) for memory in dispatch.memories]
        buffers = (
            replace(each, memory=places[each.memory][0], offset=places[each.memory][1] + each.offset)
            if each.size
            else each
            for each in dispatch.buffers
        )
        return replace(dispatch, memories=self._memories, buffers=tuple(buffers))

    def ranges_of(self, span: Span) -> tuple[tuple[int, int, int], ...]:
        ranges = []
        for number, own in enumerate(self._spans):
            if own.overlaps(span):
                start = max(own.start, span.start)
                ranges.append((number, start - own.start, min(own.end, span.end) - start))
        return tuple(ranges)

    def count_differences(self, runs: Sequence[InOrder], outputs: Outputs) -> dict[int, int]:
        """An element counts for the last dispatch that may write it."""
        if not any(differing_span(data, 0, self._final[number], 0, data.size) for number, data in outputs.items()):
            return {}
        differs = {number: data.read() != self._final[number].read() for number, data in outputs.items()}
        counts: dict[int, int] = {}
        for member, dispatch, _ in reversed(runs):
            for index in dispatch.written if member.uses else ():
                number, offset = self._place(_span_of(dispatch.memories[index]))
                for view in (view for view in views_of(dispatch, index) if not view.stray):
                    mask = differs[number][offset + view.offset :][: view.size]
                    if count := np.count_nonzero(mask.reshape(-1, view.type.size).any(axis=1)):
                        counts[member.index] = counts.get(member.index, 0) + int(count)
                        mask[:] = False
        return counts

    def _place(self, span: Span) -> tuple[int, int]:
        """The shared memory that holds a span, and its offset there."""
        return next((n, span.start - own.start) for n, own in enumerate(self._spans) if own.covers(span))

    @staticmethod
    def _initial(span: Span, runs: Sequence[InOrder]) -> Data:
        """Each byte as the first dispatch that uses it got it. Stored data that has them all stays unread."""
        content: Data = Zeros(span.end - span.start)
        parts = []
        for use, fed in ((use, run.fed) for run in runs for use in run.member.uses if span.covers(use.span)):
            before = fed.memories[use.memory].before
            if use.span == span and before.size == content.size:
                content = before
                break
            parts.append((use, before))
        for use, before in reversed(parts):
            content = _written(content, span, use, before)
        return content


def _difference(content: Data, span: Span, use: Use, memory: Data) -> tuple[int, int] | None:
    """Where, within a use, the content of a span is not that of the dispatch's memory."""
    start, size = use.span.start - span.start, use.span.end - use.span.start
    if memory is content and start == use.range.start:
        return None
    return differing_span(content, start, memory, use.range.start, size)


def _written(content: Data, span: Span, use: Use, memory: Data) -> Data:
    if not (found := _difference(content, span, use, memory)):
        return content
    start, stop = found
    part = memory.read_range(use.range.start + start, use.range.start + stop)
    return Overlay(content, use.span.start - span.start + start, part)


def _span_of(memory: Memory) -> Span:
    return Span(memory.allocation or 0, memory.allocation_offset, memory.allocation_offset + memory.size)
