"""The range of each dispatch's values, and the places where a run's values go wrong."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.trace.data import CHUNK_SIZE, Chunked, Data, InMemory
from tracetool.trace.model import Buffer, Dispatch, Kernel, slot_name
from tracetool.workflows.naming import shown_type

GROWTH = 1e4
"""Outputs explode at this many times the size that their kernel first gave there, or that many times 1."""
LEAP = 1e6
"""They also do at this many times the size of the dispatch's inputs, or that many times 1."""

_F32_MAX = float(np.finfo(np.float32).max)
SENTINELS = frozenset({_F32_MAX, _F32_MAX / 2, *(float(np.float32(10.0**power)) for power in range(4, 39))})
"""Magnitudes that shaders write in place of infinity, to start a maximum or to mask."""

MARK_WORDS = {"nan": "NaN", "infinity": "infinity", "explosion": "values explode"}

_PIECE = 16 * CHUNK_SIZE
_KEPT = 1 << 16


class Values(Struct, frozen=True, gc=False):
    count: int
    min: float | None
    max: float | None
    """Of the finite ones. None if there is none."""
    nan: int
    infinity: int

    @property
    def peak(self) -> float:
        return max(abs(float(self.min or 0)), abs(float(self.max or 0)))


class BufferValues(Struct, frozen=True, gc=False):
    set: int | None
    binding: int | None
    """None for memory that is reached through an address."""
    element: int
    memory: int
    type: str
    before: Values | None
    """None if the shader does not read it, or it is a uniform block."""
    after: Values | None
    changed: Values | None
    """Of the elements that the dispatch changed. Both are None without a recorded output."""

    @property
    def is_float(self) -> bool:
        return ELEMENT_TYPES[self.type].kind == "float"


class Mark(Struct, frozen=True):
    kind: Literal["nan", "infinity", "explosion"]
    message: str


class _Start(NamedTuple):
    dispatch: int
    peak: float


class ValueWatcher:
    """Takes the dispatches of one run, in order."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, int, str], Values] = {}
        self._starts: dict[tuple[Kernel | None, int | None, int | None, int], _Start] = {}
        self._marked: set[tuple[Kernel | None, str]] = set()
        self._seen: set[str] = set()

    def add(self, index: int, dispatch: Dispatch) -> tuple[list[BufferValues], list[Mark]]:
        buffers = list(self._buffers(dispatch))
        floats = [each for each in buffers if each.is_float]
        marks = [self._special("nan", floats), self._special("infinity", floats), self._growth(index, dispatch, floats)]
        # A kernel that does so in every step is marked once.
        fresh = [each for each in marks if each and (dispatch.kernel, each.kind) not in self._marked]
        self._marked.update((dispatch.kernel, each.kind) for each in fresh)
        return buffers, fresh

    def _buffers(self, dispatch: Dispatch) -> Iterator[BufferValues]:
        if not (reflection := dispatch.reflection):
            return
        for buffer in dispatch.buffers:
            resource = dispatch.resource_of(buffer)
            if resource and resource.kind != "uniform" and (resource.reads or resource.writes):
                found = self._of(dispatch, buffer, shown_type(dispatch, buffer), resource.reads, resource.writes)
                yield BufferValues(buffer.set, buffer.binding, buffer.element, buffer.memory, *found)
        for index, memory in enumerate(dispatch.memories):
            if memory.address is not None and reflection.addressed_type:
                access = reflection.reads_addresses, reflection.writes_addresses
                found = self._of(dispatch, Buffer(0, 0, index, 0, memory.size), reflection.addressed_type, *access)
                yield BufferValues(None, None, 0, index, *found)

    def _of(
        self, dispatch: Dispatch, buffer: Buffer, type: ElementType, reads: bool, writes: bool
    ) -> tuple[str, Values | None, Values | None, Values | None]:
        memory = dispatch.memories[buffer.memory]
        before = self._whole(memory.before, buffer, type) if reads and not memory.chained else None
        if not (writes and memory.after):
            return type.name, before, None, None
        wholes, changes = [], []
        for old, new in zip(_pieces(memory.before, buffer, type), _pieces(memory.after, buffer, type), strict=True):
            wholes.append(_measured(new, type))
            is_changed = old != new
            changes.append(wholes[-1] if is_changed.all() else _measured(new[is_changed], type))
        after = self._known[memory.after.key, buffer.offset, buffer.size, type.name] = _joined(wholes)
        return type.name, before, after, _joined(changes)

    def _whole(self, data: Data, buffer: Buffer, type: ElementType) -> Values:
        """Weights are read once, and so is an output that becomes an input."""
        if len(self._known) > _KEPT:
            self._known.clear()
        if (identity := (data.key, buffer.offset, buffer.size, type.name)) not in self._known:
            self._known[identity] = _joined([_measured(each, type) for each in _pieces(data, buffer, type)])
        return self._known[identity]

    def _special(self, kind: Literal["nan", "infinity"], buffers: list[BufferValues]) -> Mark | None:
        """Where one is written from inputs that have none, and the run's first NaN. Hosts upload infinity as a mask."""
        target = next((each for each in buffers if each.changed and getattr(each.changed, kind)), None)
        if not target:
            return None
        source = next((each for each in buffers if each.before and getattr(each.before, kind)), None)
        is_first = kind not in self._seen
        self._seen.add(kind)
        if source and not (is_first and kind == "nan"):
            return None
        word = "NaN" if kind == "nan" else "infinite"
        origin = f"{place_of(source)} had {getattr(source.before, kind):,} before" if source else "its inputs have none"
        return Mark(kind, f"writes {getattr(target.changed, kind):,} {word} to {place_of(target)}; {origin}")

    def _growth(self, index: int, dispatch: Dispatch, buffers: list[BufferValues]) -> Mark | None:
        inputs = [each.before.peak for each in buffers if each.before]
        found = None
        for each in buffers:
            if not (each.changed and each.after and (peak := each.changed.peak)) or peak in SENTINELS:
                continue
            series = dispatch.kernel, each.set, each.binding, each.after.count
            start = self._starts.setdefault(series, _Start(index, peak))
            if inputs and peak >= LEAP * max(*inputs, 1):
                found = f"{place_of(each)} reaches {peak:.3g}, from inputs up to {max(inputs):.3g}"
            elif peak >= GROWTH * max(start.peak, 1) and (
                "explosion" not in self._seen or peak > max(inputs, default=0)
            ):
                found = f"{place_of(each)} reaches {peak:.3g}, from {start.peak:.3g} at dispatch {start.dispatch}"
        if not found:
            return None
        self._seen.add("explosion")
        return Mark("explosion", found)


def place_of(buffer: BufferValues) -> str:
    if buffer.set is None or buffer.binding is None:
        return f"memory {buffer.memory}"
    return slot_name(buffer.set, buffer.binding, buffer.element)


def _pieces(data: Data, buffer: Buffer, type: ElementType) -> Iterator[NDArray[Any]]:
    """The range's bits. Only stored data can be read in parts at no cost."""
    end = buffer.offset + buffer.size - buffer.size % type.size
    source = data if isinstance(data, Chunked) else InMemory(data.read())
    for start in range(buffer.offset, end, _PIECE):
        yield source.read_range(start, min(start + _PIECE, end)).view(type.raw_dtype)


def _measured(bits: NDArray[Any], type: ElementType) -> Values:
    if not bits.size:
        return Values(0, None, None, 0, 0)
    values = bits.view(type.dtype)
    if type.kind == "float" and type.size <= 2:
        # NumPy is slow on small floats, and they have few values.
        counts = np.bincount(bits, minlength=1 << type.bits) if bits.size > 1 << type.bits else None
        values = _as_f32(type)[bits if counts is None else counts > 0]
        if counts is not None:
            return _of_floats(values, bits.size, counts[counts > 0])
    if type.kind == "float":
        return _of_floats(values, bits.size, None)
    return Values(bits.size, int(values.min()), int(values.max()), 0, 0)


def _of_floats(values: NDArray[Any], count: int, repeats: NDArray[Any] | None) -> Values:
    low, high = float(values.min()), float(values.max())
    if math.isfinite(low) and math.isfinite(high):
        return Values(count, low, high, 0, 0)
    finite = values[np.isfinite(values)]
    nan, infinity = (
        int((each if repeats is None else repeats[each]).sum()) for each in (np.isnan(values), np.isinf(values))
    )
    if not finite.size:
        return Values(count, None, None, nan, infinity)
    return Values(count, float(finite.min()), float(finite.max()), nan, infinity)


@lru_cache
def _as_f32(type: ElementType) -> NDArray[np.float32]:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << type.bits).astype(type.raw_dtype).view(type.dtype).astype(np.float32)


def _joined(parts: list[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    return Values(
        sum(each.count for each in parts),
        min((each.min for each in parts if each.min is not None), default=None),
        max((each.max for each in parts if each.max is not None), default=None),
        sum(each.nan for each in parts),
        sum(each.infinity for each in parts),
    )
