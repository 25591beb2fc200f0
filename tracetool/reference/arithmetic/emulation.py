"""A multiply-add of the reference executor, computed as a model's hardware does."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tracetool.reference.arithmetic.adders import Adder, Formats, Span
from tracetool.reference.intervals import HALF, Format, format_of
from tracetool.reference.lanes import Array
from tracetool.reference.values import Value
from tracetool.reference.work import Meter

_RESULTS_AT_ONCE = 1 << 15
"""What is worked out for them stays in the cache."""
_OVERHEAD = 500
"""The fixed cost of a step, in results."""
_SPAN_COST = 3


def multiply_add(adder: Adder, a: Array, b: Array, c: Array, depth: int) -> Array:
    """A·B + C of plain matrices, by instructions that each take `depth` steps along K."""
    formats = Formats(*(format_of(each.dtype) for each in (a, b, c)))
    with np.errstate(all="ignore"):
        left, right, total = _as_left(a), _as_right(b), c.astype(np.float64)
        for start in range(0, len(left), depth):
            total = _added(adder, left[start : start + depth], right[start : start + depth], total, formats)
        return total.astype(c.dtype)


def emulated(adder: Adder, a: Value, b: Value, c: Value, formats: Formats, bounds: bool, meter: Meter) -> Value:
    """Exact operands give an exact result. Where their own rounding is open, the range holds every outcome."""
    left, right, start = _as_left(a.data), _as_right(b.data), c.data.astype(np.float64)
    shape, dtype = np.broadcast_shapes(left.shape[1:], right.shape[1:], start.shape), formats.result.dtype
    work = adder.cost * len(left) * (math.prod(shape) + _OVERHEAD)
    meter.spend(work)
    data = _added(adder, left, right, start, formats).astype(dtype)
    if not bounds:
        return Value(data)
    a_ends, b_ends, c_ends = _span(a, _as_left), _span(b, _as_right), _span(c, lambda each: each.astype(np.float64))
    is_open = _is_open(a_ends).any(axis=0) | _is_open(b_ends).any(axis=0) | _is_open(c_ends)
    if not is_open.any():
        return Value(data, data, data)
    meter.spend(_SPAN_COST * work)
    low, high = np.empty(shape), np.empty(shape)
    for piece in _pieces(shape):
        spans = (Span(*(_part(end, piece) for end in ends)) for ends in (a_ends, b_ends, c_ends))
        low[piece], high[piece] = adder.span(next(spans), next(spans), next(spans), formats)
    # An end that is infinite may have met the other infinity on the way.
    is_known = np.isfinite(low) & np.isfinite(high)
    ends = (np.where(is_open, np.where(is_known, end, np.nan).astype(dtype), data) for end in (low, high))
    return Value(data, next(ends), next(ends))


def formats_of(a: Value, b: Value, result: Format) -> Formats:
    """An H100 widens an fp8 matrix that multiplies an f16 vector, so that its subnormals become normal numbers."""
    left, right = format_of(a.data.dtype), format_of(b.data.dtype)
    return Formats(left, left if left is HALF and right.dtype.itemsize == 1 else right, result)


def _added(adder: Adder, left: Array, right: Array, start: Array, formats: Formats) -> Array:
    total = np.empty(np.broadcast_shapes(left.shape[1:], right.shape[1:], start.shape))
    for piece in _pieces(total.shape):
        total[piece] = adder.add(_part(left, piece), _part(right, piece), _part(start, piece), formats)
    return total


def _as_left(a: Array) -> Array:
    return np.moveaxis(a, -1, 0)[..., None].astype(np.float64, order="C")


def _as_right(b: Array) -> Array:
    return np.moveaxis(b, -2, 0)[..., None, :].astype(np.float64, order="C")


def _span(value: Value, arranged: Callable[[Array], Array]) -> Span:
    return Span(*(arranged(np.broadcast_arrays(end, value.data)[0]) for end in value.ends()))


def _is_open(span: Span) -> Array:
    return np.asarray(span.low != span.high)


def _pieces(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Boxes that cover an array, cut along its first axes."""
    room = _RESULTS_AT_ONCE
    steps: list[int] = []
    for length in reversed(shape):
        steps.insert(0, min(length, max(room, 1)))
        room //= length
    for box in np.ndindex(*(-(-length // step) for length, step in zip(shape, steps, strict=True))):
        yield tuple(slice(at * step, (at + 1) * step) for at, step in zip(box, steps, strict=True))


def _part(array: Array, piece: tuple[slice, ...]) -> Array:
    """The piece applies to the last axes, except those that are broadcast."""
    lengths = array.shape[-len(piece) :]
    kept = [each if length > 1 else slice(None) for each, length in zip(piece, lengths, strict=True)]
    return array[tuple([slice(None)] * (array.ndim - len(piece)) + kept)]
