"""Tracks the matrices that an application has converted to the optimal layouts of cooperative vectors."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracetool.capture import protocol
from tracetool.capture.regions import Region
from tracetool.spirv import types
from tracetool.spirv.coopvec import LAYOUTS, MATRIX_ALIGNMENT
from tracetool.spirv.reflection_model import OptimalShape
from tracetool.trace.data import Bytes, digest

K = TypeVar("K")
V = TypeVar("V")
Found = tuple[int, OptimalShape]
"""A matrix's offset in a region, and its shape."""

_REMEMBERED = 1 << 14
_MOST_COMPARISONS = 1 << 12
_WORDS = MATRIX_ALIGNMENT // 8
_MIXERS = np.arange(1, 2 * _WORDS, 2, dtype=np.uint64) ** np.uint64(23)


class _Content(NamedTuple):
    shape: OptimalShape
    size: int
    anchor: int
    """The offset of its first line that is not all zeros."""
    anchor_hash: int


class Conversions:
    """Knows a matrix by its address if a command converted it, and by its bytes if the host did."""

    def __init__(self) -> None:
        self._by_address: dict[int, OptimalShape] = {}
        self._by_digest: dict[bytes, _Content] = {}
        self._by_allocation: dict[tuple[int, int], OptimalShape] = {}

    def note(self, message: protocol.Converted) -> None:
        type, layout = types.component_type(message.component_type), LAYOUTS[message.layout % len(LAYOUTS)]
        if type is None or layout == "rows" or layout == "columns":
            return
        shape = OptimalShape(message.rows, message.columns, type, layout)
        hashes = _line_hashes(np.frombuffer(message.content, np.uint8))
        if message.address:
            _remember(self._by_address, message.address, shape)
        elif hashes.any():
            line = int((hashes != 0).argmax())
            content = _Content(shape, len(message.content), line * MATRIX_ALIGNMENT, int(hashes[line]))
            _remember(self._by_digest, digest(message.content), content)

    def note_place(self, region: Region, offset: int, shape: OptimalShape) -> None:
        """Remembers where a matrix was found, since training changes its bytes in place."""
        _remember(self._by_allocation, (region.spans[0].allocation, region.start + offset), shape)

    def find(self, region: Region, content: Bytes, shapes: Collection[OptimalShape]) -> Iterator[Found]:
        """Yields possible matrices in a region, the surest first. Memory is reused, so some may be stale."""
        yield from self._find_contents(region, content, shapes)
        starts = {
            span.buffer.address - span.buffer.offset + region.start for span in region.spans if span.buffer.address
        }
        places = [(address - start, shape) for address, shape in reversed(self._by_address.items()) for start in starts]
        for (allocation, offset), shape in reversed(self._by_allocation.items()):
            if allocation == region.spans[0].allocation:
                places.append((offset - region.start, shape))
        yield from ((offset, shape) for offset, shape in places if 0 <= offset < region.size and shape in shapes)

    def _find_contents(self, region: Region, content: Bytes, shapes: Collection[OptimalShape]) -> Iterator[Found]:
        by_hash: dict[int, set[_Content]] = {}
        for known in self._by_digest.values():
            if known.shape in shapes:
                by_hash.setdefault(known.anchor_hash, set()).add(known)
        if not by_hash:
            return
        first = -region.start % MATRIX_ALIGNMENT
        hashes = _line_hashes(content[first:])
        for line in np.flatnonzero(np.isin(hashes, np.array([*by_hash], np.uint64)))[:_MOST_COMPARISONS].tolist():
            for known in by_hash[int(hashes[line])]:
                start = first + line * MATRIX_ALIGNMENT - known.anchor
                if start >= 0 and self._by_digest.get(digest(content[start : start + known.size])) == known:
                    yield start, known.shape


def _line_hashes(content: Bytes) -> NDArray[np.uint64]:
    """A hash of each aligned line of the content. A line of zeros has the hash 0."""
    lines = content[: content.size - content.size % MATRIX_ALIGNMENT].view(np.uint64).reshape(-1, _WORDS)
    return np.asarray(lines @ _MIXERS)


def _remember(known: dict[K, V], key: K, value: V) -> None:
    known.pop(key, None)
    known[key] = value
    if len(known) > _REMEMBERED:
        del known[next(iter(known))]
