"""Merges the ranges that a dispatch can reach into regions of allocations, which become its memories."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from tracetool.capture.images import NOT_COPIED, view_of, with_texels
from tracetool.capture.protocol import Descriptor, LiveBuffer, text
from tracetool.errors import UnsupportedError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.model import Buffer

# No device asks more of a descriptor's offset.
_ALIGNMENT = 256


class Span(NamedTuple):
    """Part of a buffer, by offsets in its allocation."""

    allocation: int
    start: int
    end: int
    buffer: LiveBuffer
    descriptor: Descriptor | None = None
    """None if pointers reach it."""

    @staticmethod
    def of(buffer: LiveBuffer, offset: int, size: int, descriptor: Descriptor | None = None) -> "Span":
        if buffer.why_unsupported:
            raise UnsupportedError(f"it uses {text(buffer.why_unsupported)}")
        if offset + size > buffer.size:
            raise UnsupportedError(f"it binds {size:,} bytes at offset {offset:,} of a buffer of {buffer.size:,}")
        return Span(buffer.allocation, buffer.offset + offset, buffer.offset + offset + size, buffer, descriptor)

    def parts(self) -> "list[Span]":
        """The span without the texels between a view's levels, which are not its own and may be in any layout."""
        if self.descriptor and self.descriptor.layout == NOT_COPIED:
            return []
        view = view_of(self.descriptor.view) if self.descriptor and self.descriptor.layout else None
        if not view or view.levels == 1 or view.layers == view.image.layers:
            return [self]
        ranges = map(view.range_of, range(view.levels))
        return [self._replace(start=self.start + each.start, end=self.start + each.stop) for each in ranges]


@dataclass(frozen=True, slots=True)
class Region:
    """Spans that overlap, in order. The padding before the first, and gaps in views, are recorded as zeros."""

    start: int
    end: int
    spans: Sequence[Span]
    size: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", self.end - self.start)

    @property
    def address(self) -> int | None:
        reached = [span.buffer for span in self.spans if not span.descriptor]
        addresses = {buffer.address - buffer.offset + self.start for buffer in reached}
        if len(addresses) > 1:
            raise UnsupportedError("it reaches the same memory at two device addresses")
        return addresses.pop() if addresses else None

    def sources(self, start: int, end: int) -> Iterable[tuple[int, int, int, int, int]]:
        """The copies for part of the region: each one's buffer, offset there, offset from `start`, size and layout."""
        at, spans = self.start + start, self.spans
        if spans[0].descriptor and spans[0].descriptor.layout:
            spans = sorted((part for span in spans for part in span.parts()), key=lambda span: span.start)
        for span in spans:
            first, last = max(at, span.start), min(self.start + end, span.end)
            if first < last:
                layout = span.descriptor.layout if span.descriptor else 0
                yield span.buffer.id, first - span.buffer.offset, first - self.start - start, last - first, layout
                at = last


def merge(spans: Iterable[Span]) -> list[Region]:
    """Spans that overlap in an allocation become one region, whichever buffers they belong to."""
    groups: list[list[Span]] = []
    end = 0
    for span in sorted(spans, key=lambda span: span[:3]):
        if not groups or span.allocation != groups[-1][0].allocation or span.start >= end:
            groups.append([])
            end = 0
        groups[-1].append(span)
        end = max(end, span.end)
    return [Region(_start(group), max(span.end for span in group), group) for group in groups]


def bound_spans(descriptors: Iterable[Descriptor], buffers: Mapping[int, LiveBuffer]) -> list[Span]:
    return [Span.of(buffers[each.buffer], each.offset, each.size, each) for each in descriptors if each.buffer]


def buffers_in(regions: Sequence[Region], resource_number: Callable[[int], int]) -> list[Buffer]:
    return [
        with_texels(
            Buffer(
                each.set,
                each.binding,
                index,
                span.start - region.start,
                each.size,
                each.element,
                resource=resource_number(each.buffer),
                resource_offset=each.offset,
            ),
            each,
        )
        for index, region in enumerate(regions)
        for span in region.spans
        if (each := span.descriptor)
    ]


def _start(spans: Sequence[Span]) -> int:
    """The latest start that leaves the offset of each descriptor but the first as aligned as it was."""
    first = spans[0].start
    # Padding could run into the addresses of another memory, and an image needs none.
    if any(not span.descriptor or span.descriptor.layout for span in spans):
        return first
    alignments = [min(span.start & -span.start, _ALIGNMENT) for span in spans if span.start != first]
    return first - first % max(alignments, default=1)
