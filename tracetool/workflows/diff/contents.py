"""Compares the data of two dispatches, and reads only the chunks whose hashes differ."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tracetool.elements import ElementType
from tracetool.trace.data import CHUNK_SIZE, Bytes, Data, same_bytes
from tracetool.trace.model import Buffer, Dispatch, Memory, once_per_form
from tracetool.verdict.difference import describe, unchanged
from tracetool.verdict.results import BufferResult
from tracetool.verdict.views import View, views_of
from tracetool.workflows.chain.drift import relative_error
from tracetool.workflows.naming import shown_type

_HUGE = 0x7E000000 << 1
"""The bits of 2¹²⁵ in f32, shifted past the sign."""


class Bound(NamedTuple):
    """Some bytes of a memory's content."""

    data: Data
    offset: int
    size: int

    def read(self, start: int, stop: int) -> Bytes:
        return self.data.read_range(self.offset + start, self.offset + stop)


def suspect_parts(ours: Bound, theirs: Bound) -> list[tuple[int, int]]:
    """The starts and stops, within two ranges of one size, outside which their hashes show them to be equal."""
    offset, size = ours.offset, ours.size
    if offset == theirs.offset and (ours.data.key, ours.data.size) == (theirs.data.key, theirs.data.size):
        return []
    if not size or offset != theirs.offset or ours.data.size <= CHUNK_SIZE:
        return [(0, size)] if size else []
    left, right = ours.data.chunk_digests(), theirs.data.chunk_digests()
    parts: list[tuple[int, int]] = []
    for number in range(offset // CHUNK_SIZE, -(-(offset + size) // CHUNK_SIZE)):
        if left[number] != right[number]:
            start, stop = max(number * CHUNK_SIZE - offset, 0), min((number + 1) * CHUNK_SIZE - offset, size)
            parts.append((parts.pop()[0] if parts and parts[-1][1] == start else start, stop))
    return parts


def differs(ours: Bound, theirs: Bound) -> bool:
    if ours.size == ours.data.size == theirs.data.size:
        return ours.data.key != theirs.data.key
    parts = suspect_parts(ours, theirs)
    if ours.offset == theirs.offset and any(stop - start >= 2 * CHUNK_SIZE for start, stop in parts):
        return ours.data.size == theirs.data.size or not _equal(ours, theirs, parts)  # A whole chunk lies within.
    return not _equal(ours, theirs, parts)


def _equal(ours: Bound, theirs: Bound, parts: list[tuple[int, int]]) -> bool:
    return all(same_bytes(ours.read(*part), theirs.read(*part)) for part in parts)


def differing_elements(ours: Bound, theirs: Bound, width: int) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
    """Stretches that may differ: the index of the first element, and the bits of both."""
    for start, stop in suspect_parts(ours, theirs):
        start, stop = start - start % width, min(stop + -stop % width, ours.size - ours.size % width)
        yield start // width, ours.read(start, stop).view(f"u{width}"), theirs.read(start, stop).view(f"u{width}")


class Outputs(NamedTuple):
    buffers: tuple[BufferResult, ...]
    relative_error: float
    is_whole: bool
    """Whether every output of either dispatch has a counterpart in the other."""

    @property
    def differing(self) -> int:
        return sum(each.mismatched for each in self.buffers)


def compare_outputs(first: Dispatch, second: Dispatch, has_same_layout: bool) -> Outputs:
    """An element that neither run changed holds what was there by chance, and does not count."""
    outputs = sorted(
        {*first.written, *first.recording, *((*second.written, *second.recording) if has_same_layout else ())}
    )
    theirs = {} if has_same_layout else {(each.set, each.binding, each.element): each for each in second.buffers}
    results, error, paired = [], 0.0, set()
    is_whole = True
    for view, shown in _views(first, tuple(outputs)):
        buffer, memory, offset = view.buffer, view.memory, view.offset
        if not has_same_layout:
            other = buffer and theirs.get((buffer.set, buffer.binding, buffer.element))
            if not (buffer and other):
                is_whole = is_whole and view.stray
                continue
            # Applications bind more than a shader uses, so what both have may be all that was written.
            size = min(view.size, other.size - other.size % view.type.size)
            is_whole = is_whole and not (_changes_past(first, buffer, size) or _changes_past(second, other, size))
            view = replace(view, size=size)
            memory, offset = other.memory, other.offset
            paired.add(other)
        if shown is not view.type and view.size % shown.size == 0:
            view = replace(view, type=shown)
        result, relative = _compare(view, first.memories[view.memory], second.memories[memory], offset)
        error = max(error, relative)
        if result.mismatched or not view.stray:
            results.append(result)
    if not has_same_layout:
        is_whole = is_whole and all(each in paired for each in second.buffers if second.is_written(each))
        is_whole = is_whole and not any(
            each.reflection and each.reflection.writes_addresses for each in (first, second)
        )
    return Outputs(tuple(results), error, is_whole)


@once_per_form
def _views(dispatch: Dispatch, memories: tuple[int, ...]) -> list[tuple[View, ElementType]]:
    """Each with the type in which it is shown."""
    views = (view for index in memories for view in views_of(dispatch, index))
    return [(view, shown_type(dispatch, view.buffer) if view.buffer else view.type) for view in views]


def _changes_past(dispatch: Dispatch, buffer: Buffer, start: int) -> bool:
    memory = dispatch.memories[buffer.memory]
    before = Bound(memory.before, buffer.offset + start, buffer.size - start)
    return differs(before, before._replace(data=memory.after or memory.before))


def _compare(view: View, ours: Memory, theirs: Memory, their_offset: int) -> tuple[BufferResult, float]:
    width = view.type.size
    before = Bound(ours.before, view.offset, view.size), Bound(theirs.before, their_offset, view.size)
    after = Bound(ours.after or ours.before, *before[0][1:]), Bound(theirs.after or theirs.before, *before[1][1:])
    changed = [*suspect_parts(before[0], after[0]), *suspect_parts(before[1], after[1])]
    apart = suspect_parts(*after)
    if not (changed and apart):
        return unchanged(view), 0.0
    start = max(min(each for each, _ in changed), apart[0][0]) // width * width
    stop = -(-min(max(each for _, each in changed), apart[-1][1]) // width) * width
    if start >= stop:
        return unchanged(view), 0.0
    expected, actual = (each.read(start, stop).view(view.type.raw_dtype) for each in after)
    our_start = before[0].read(start, stop).view(view.type.raw_dtype)
    their_start = before[1].read(start, stop).view(view.type.raw_dtype) if suspect_parts(*before) else our_start
    written = (expected != our_start) | (actual != their_start)
    found = describe(view, expected, actual, written & (expected != actual))
    if found.first and found.worst and stop - start < view.size:
        first, worst = (replace(each, index=each.index + start // width) for each in (found.first, found.worst))
        found = replace(found, first=first, worst=worst, expected_specials=None, actual_specials=None)
    # What else lies in the range, and what stands for infinity, would dwarf any error.
    if view.type.name == "f32":
        written &= expected << 1 < _HUGE
    return found, relative_error(found, expected[written], view.type)
