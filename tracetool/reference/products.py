"""The matrix multiply-add of floats, and its error model. docs/reference.md explains the model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracetool.reference.hardware import Hardware
from tracetool.reference.intervals import HALF, Format, Interval, Rules, format_of
from tracetool.reference.lanes import AXES, Array
from tracetool.reference.values import DType, Value

BLOCK = 64
"""Products that are bounded together when the accumulator has 32 bits. More is faster, and fewer is tighter."""
FLOAT8_EPSILON = 2.0**-13
"""Some hardware keeps 13 bits of the products of 8-bit floats."""

_SINGLE = format_of(np.dtype(np.float32))

Overflow = Callable[[Array], bool]
"""Is told where finite operands overflow, and says whether to saturate."""


def matmul(a: Array, b: Array) -> Array:
    """Where A varies along some axes and B along others, as in any tiled GEMM, that is one large product."""
    ours = [axis for axis in range(AXES) if b.shape[axis] == 1 < a.shape[axis]]
    theirs = [axis for axis in range(AXES) if a.shape[axis] == 1 < b.shape[axis]]
    both = [axis for axis in range(AXES) if axis not in ours + theirs]
    order = [*both, *ours, AXES, *theirs, AXES + 1]
    shape = [*np.broadcast_shapes(a.shape[:AXES], b.shape[:AXES]), a.shape[-2], b.shape[-1]]
    count, depth = math.prod(shape[axis] for axis in both), a.shape[-1]
    left = a.transpose(order).reshape(count, -1, depth)
    right = b.transpose(order).reshape(count, depth, -1)
    return np.asarray((left @ right).reshape([shape[axis] for axis in order]).transpose(np.argsort(order)))


@dataclass(frozen=True)
class _Terms:
    """Numbers in f64, and how far a device's may be from them."""

    center: Array
    radius: Array | None

    @staticmethod
    def of(values: Sequence[Value], axis: int, bounds: bool) -> "_Terms":
        def joined(arrays: Sequence[Array]) -> Array:
            lanes = np.broadcast_shapes(*(each.shape[:AXES] for each in arrays))
            shapes = (lanes + value.data.shape[AXES:] for value in values)
            return np.concatenate(list(map(np.broadcast_to, arrays, shapes)), axis).astype(np.float64)

        center = joined([each.data for each in values])
        if not bounds:
            return _Terms(center, None)
        low = high = center
        if any(each.low is not None for each in values):
            low, high = map(joined, zip(*(each.ends() for each in values), strict=True))
        low, high = format_of(values[0].data.dtype).flushable(low, high)
        if low is high:
            return _Terms(center, None)
        radius = np.maximum(high - center, center - low)
        return _Terms(center, radius if radius.any() else None)

    @property
    def whole(self) -> bool:
        return self.radius is None and bool((self.center == np.rint(self.center)).all())


@dataclass(frozen=True)
class _Partial:
    total: Array
    radius: Array | float
    whole: bool
    """Every term so far was a whole number."""


class Sum(Value):
    """An accumulator whose elements are worked out when something other than a multiply-add looks at them.

    A chain of multiply-adds then stays in f64, and several small steps along K become one product. The bounds are
    those of `hardware`, and without it there are none.
    """

    __slots__ = ("_format", "_hardware", "_overflow", "_partial", "_pending")

    def __init__(
        self, a: Value, b: Value, c: Value, format: Format, hardware: Hardware | None, overflow: Overflow
    ) -> None:
        self.undefined = self.kinds = self.factorization = None
        self._format, self._hardware, self._overflow = format, hardware, overflow
        self._partial: _Partial
        self._pending: tuple[tuple[Value, Value], ...] = ()
        if isinstance(c, Sum) and c._format is format:
            if c._pending and [each.data.dtype for each in c._pending[0]] != [a.data.dtype, b.data.dtype]:
                c.settle()
            self._partial, self._pending = c._partial, c._pending
        else:
            start = _Terms.of([c], -1, hardware is not None)
            self._partial = _Partial(start.center, 0.0 if start.radius is None else start.radius, start.whole)
        self._pending += ((a, b),)
        if format.dtype.itemsize < 4 or sum(each.data.shape[-1] for each, _ in self._pending) >= BLOCK:
            self.settle()

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "low", "high"):
            raise AttributeError(name)
        self.settle()
        total, radius, dtype = self._partial.total, self._partial.radius, self._format.dtype
        self.data, self.low, self.high = total.astype(dtype), None, None
        if self._hardware:
            interval = Interval(Rules(self._format, bounds=True), total).within(total, total, total, radius)
            self.low, self.high = interval.low.astype(dtype), interval.high.astype(dtype)
        return getattr(self, name)

    def settle(self) -> None:
        """Adds the products that are still pending."""
        if not self._pending:
            return
        lefts, rights = zip(*self._pending, strict=True)
        bounds = self._hardware is not None
        a, b = _Terms.of(lefts, -1, bounds), _Terms.of(rights, -2, bounds)
        before, format = self._partial, self._format
        total = before.total + matmul(a.center, b.center)
        if not max(total.max(), -total.min()) <= format.largest:
            beyond = ~np.isfinite(total.astype(format.dtype))
            rows = np.isfinite(a.center).all(axis=-1, keepdims=True)
            columns = np.isfinite(b.center).all(axis=-2, keepdims=True)
            made = beyond & rows & columns & np.isfinite(before.total)
            total = np.where(
                made & self._overflow(made), format.saturated(total), np.where(beyond, total * np.inf, total)
            )
        if self._hardware:
            inputs = min(lefts[0].data.dtype, rights[0].data.dtype, key=lambda dtype: dtype.itemsize)
            self._partial = _bounded(before, total, a, b, inputs, format, self._hardware)
        else:
            self._partial = _Partial(total, 0.0, False)
        self._pending = ()


def _bounded(
    before: _Partial, total: Array, a: _Terms, b: _Terms, inputs: DType, format: Format, hardware: Hardware
) -> _Partial:
    depth = a.center.shape[-1]
    left, right = np.abs(a.center), np.abs(b.center)
    size, radius = matmul(left, right), before.radius
    if a.radius is not None or b.radius is not None:
        widest = matmul(left if a.radius is None else left + a.radius, right if b.radius is None else right + b.radius)
        size, radius = widest, radius + (widest - size)

    # No partial sum, in any order, is larger: at worst all products of one sign come first.
    peak = np.maximum(np.abs(before.total), np.abs(total)) + size / 2 + radius
    epsilon = max(format.epsilon, FLOAT8_EPSILON if inputs.itemsize == 1 else 0)
    if format.dtype.itemsize < 4:
        # Each product and each addition may round to nearest, and the result may be flushed.
        ulp = format.ulp(peak * (1 + depth * epsilon))
        error = ulp * (depth / 2) + size * (epsilon / 2)
        # Rounding to nearest loses no more than the term that is added, but the result may be truncated.
        np.minimum(error, size * (1 + depth * epsilon) + ulp, out=error)
        if format.dtype != np.float16:  # SPV_KHR_bfloat16 allows that on top of the rest.
            error += ulp
        error += depth * format.tiny * epsilon / 2 + (np.abs(total) < format.tiny + radius + error) * format.tiny
    else:
        # Each product may be truncated, and the sum of every four of them once more.
        error = peak * ((1.25 * depth + 2) * epsilon) + depth * format.tiny

    whole = before.whole and a.whole and b.whole
    if whole and hardware.exact_whole_numbers:
        error *= (peak > 2 / epsilon) | (radius != 0)
    elif whole and format.dtype in (np.float16, np.float32) and inputs.itemsize > 1:
        # RDNA3 adds two products at a time. Each of the three terms may lose 2^-24 of the larger product or 2^-26 of
        # the accumulator, and the sum is rounded to nearest. Rounding that to f16 at most doubles the distance from a
        # whole number. Its bf16 accumulators truncate, so they get no tighter bound.
        slight = _SINGLE.ulp(peak) * -(-depth // 2) + size * (1.5 * _SINGLE.epsilon)
        error = np.where(peak <= 2 / epsilon, slight if format is _SINGLE else 2 * slight, error)
    if hardware.half_partial_sums and inputs == np.float16 and format.dtype.itemsize > 2:
        in_half = size * ((hardware.half_partial_sums + 1) * HALF.epsilon / 2) + depth * HALF.tiny
        in_half = np.where(size <= HALF.largest, in_half, np.nan)
        error += in_half * (size > 2 / HALF.epsilon) if a.whole and b.whole else in_half
    error *= size != 0
    if not peak.max() <= format.largest:
        error = np.where(peak <= format.largest, error, np.nan)
    return _Partial(total, radius + error, whole)
