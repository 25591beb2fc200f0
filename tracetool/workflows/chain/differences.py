"""Tracks where this device's memory differs from the recorded run's."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tracetool.trace.data import Bytes
from tracetool.trace.ordering import Span

_PAGE = 1 << 16
_WORD = 4


class Differences:
    """For each page of an allocation in which the two runs differ: the recorded bytes, and the device's.

    Bytes that are equal in both need not be true, since they carry nothing. So an overwritten range is just zeroed.
    """

    def __init__(self) -> None:
        self._allocations: dict[int, dict[int, Bytes]] = {}

    @property
    def size(self) -> int:
        """The bytes of memory that it holds."""
        return sum(page.nbytes for pages in self._allocations.values() for page in pages.values())

    def touches(self, span: Span) -> bool:
        return any(not np.array_equal(*pair) for _, pair in self._parts(span))

    def store(self, span: Span, recorded: Bytes, actual: Bytes) -> None:
        self.clear(span)
        for number in range(span.start // _PAGE, -(-span.end // _PAGE)):
            inside, in_page = _overlap(span, number)
            if not np.array_equal(recorded[inside], actual[inside]):
                pages = self._allocations.setdefault(span.allocation, {})
                if number not in pages:
                    pages[number] = np.zeros((2, _PAGE), np.uint8)
                pages[number][:, in_page] = recorded[inside], actual[inside]

    def clear(self, span: Span) -> None:
        for _, pair in self._parts(span):
            pair[:] = 0
        for number in self._numbers(span):
            pages = self._allocations[span.allocation]
            if np.array_equal(*pages[number]):
                del pages[number]
            if not pages:
                del self._allocations[span.allocation]

    def copy(self, source: Span, target: Span) -> None:
        parts = [(inside, pair.copy()) for inside, pair in self._parts(source)]
        self.clear(target)
        for inside, (recorded, actual) in parts:
            self.store(
                Span(target.allocation, target.start + inside.start, target.start + inside.stop), recorded, actual
            )

    def carry(self, span: Span, before: Bytes, content: Bytes) -> None:
        """Puts the device's bytes into `content` wherever `before` still has what the recorded run had left there.

        Elsewhere the host or an unrecorded command has written since. Whole words are compared, since single bytes of
        a new value often equal those of the old one.
        """
        for inside, (recorded, actual) in self._parts(span):
            np.copyto(content[inside], actual, where=same_words(before[inside], recorded, span.start + inside.start))

    def _numbers(self, span: Span) -> list[int]:
        """The pages that it holds of a span, which may be far larger than all of them."""
        pages = self._allocations.get(span.allocation, {})
        first, end = span.start // _PAGE, -(-span.end // _PAGE)
        if end - first < len(pages):
            return [number for number in range(first, end) if number in pages]
        return [number for number in pages if first <= number < end]

    def _parts(self, span: Span) -> Iterator[tuple[slice, Bytes]]:
        for number in self._numbers(span):
            inside, in_page = _overlap(span, number)
            yield inside, self._allocations[span.allocation][number][:, in_page]


def same_words(first: Bytes, second: Bytes, offset: int) -> NDArray[np.bool_]:
    """For each byte, whether its whole word is equal in both. They start at this offset of their allocation."""
    lead = offset % _WORD
    differs = np.pad(first != second, (lead, -(lead + first.size) % _WORD))
    return np.repeat(differs.view(np.uint32) == 0, _WORD)[lead : lead + first.size]


def _overlap(span: Span, page: int) -> tuple[slice, slice]:
    """The bytes that a span and a page share, by offsets in the span and in the page."""
    base = page * _PAGE
    start, end = max(span.start, base), min(span.end, base + _PAGE)
    return slice(start - span.start, end - span.start), slice(start - base, end - base)
