"""The matrix multiply-add of floats, and its error model. docs/reference.md explains the model."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from tracetool.reference.compiled.chains import from_panels, panel_width, panels, run_chain
from tracetool.reference.compiled.fusion import fused, loop_of
from tracetool.reference.compiled.native import CALL_HEAT
from tracetool.reference.compiled.tracing import Graph, Trace
from tracetool.reference.compiled.vector_code import DOUBLE, SINGLE
from tracetool.reference.hardware import Hardware
from tracetool.reference.intervals import HALF, Format, Interval, Rules, format_of
from tracetool.reference.lanes import AXES, Array
from tracetool.reference.values import DType, Value

BLOCK = 64
"""Products that are bounded together when the accumulator has 32 bits. More is faster, and fewer is tighter."""
FLOAT8_EPSILON = 2.0**-13
"""Some hardware keeps 13 bits of the products of 8-bit floats."""

_PENDING_DEPTH, _PENDING_STEPS = 128, 4
"""Of the products that wait. Their factors should stay in the cache, and the sums should seldom pass through it."""
_SINGLE = format_of(SINGLE)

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


class _Terms(NamedTuple):
    """Numbers in f64 or f32. Without bounds, only `center` is there."""

    center: Array
    size: Array
    widest: Array
    """The size, plus how far a device's number may be from it."""

    @property
    def whole(self) -> bool:
        is_double = self.center.dtype == DOUBLE
        return is_double and _is_whole(self.center) and np.array_equal(self.size, self.widest)


def _is_whole(numbers: Array) -> bool:
    return np.array_equal(numbers, np.rint(numbers))


def _has_whole_data(factor: Value) -> bool:
    """Its first matrix mostly tells."""
    return _is_whole(factor.data[(0,) * AXES]) and _is_whole(factor.data)


def _sum_in_order(a: Array, b: Array) -> Array:
    """In f32, term by term as the compiled chain adds them. BLAS has orders of its own."""
    a, b = a.astype(SINGLE), b.astype(SINGLE)
    return np.asarray(sum((a[..., k, None] * b[..., None, k, :] for k in range(a.shape[-1])), np.float32(0)))


def _with_radius(value: Value, dtype: DType = DOUBLE) -> tuple[Array, Array | None]:
    center = value.data.astype(dtype)
    low, high = (center, center) if value.low is None else (end.astype(dtype) for end in value.ends())
    low, high = format_of(value.data.dtype).flushable(low, high)
    return center, None if low is high else np.where(low == high, 0.0, np.maximum(high - center, center - low))


@fused
def _terms(value: Value, bounds: bool, dtype: DType) -> _Terms:
    center, radius = _with_radius(value, dtype) if bounds else (value.data.astype(dtype), None)
    size = np.abs(center) if bounds else center
    return _Terms(center, size, size if radius is None else size + radius)


def _factor(value: Value, bounds: bool, dtype: DType, width: int = 0) -> _Terms:
    """A factor's terms, in panels if those have a width. A tile keeps them, since it is multiplied often."""
    known = getattr(value, "terms", None)
    if known is None or known[0] != (bounds, dtype, width):
        plain = Value(value.data, value.low, value.high, kinds=value.kinds)
        terms = _terms(plain.map(lambda array: panels(array, width)) if width else plain, bounds, dtype)
        if len({each.shape for each in terms}) > 1:
            terms = _Terms(*np.broadcast_arrays(*terms))
        known = value.terms = (bounds, dtype, width), terms
    return cast(_Terms, known[1])


class _Product(NamedTuple):
    """One multiply-add."""

    a: _Terms
    b: _Terms
    """In panels, if it has whole ones."""
    inputs: DType
    """The narrower of their types."""
    overflow: Overflow

    @property
    def depth(self) -> int:
        return int(self.a.center.shape[-1])

    @property
    def has_panels(self) -> bool:
        return self.b.center.ndim > self.a.center.ndim


class _Step(NamedTuple):
    """All that the error of some products that are bounded together depends on, but for their numbers."""

    format: Format
    hardware: Hardware | None
    inputs: DType
    depth: int
    whole: bool
    """Every term so far was a whole number."""
    whole_factors: bool
    dtype: DType
    """In which all this is worked out."""


class _Partial(NamedTuple):
    total: Array
    radius: Array
    whole: bool

    def held_in(self, dtype: DType) -> "_Partial":
        if self.total.dtype == dtype:
            return self
        total = self.total.astype(dtype)
        radius = (self.radius + np.abs(self.total - total)) * (1 + _SINGLE.epsilon * (dtype == SINGLE))
        return _Partial(total, radius.astype(dtype), self.whole)


class Sum(Value):
    """An accumulator whose elements are worked out when something other than a multiply-add looks at them.

    A chain of multiply-adds then stays in a wide type, and several steps along K run as one compiled loop. The
    bounds are those of `hardware`, and without it there are none.
    """

    __slots__ = ("_depth", "_format", "_hardware", "_partial", "_pending")

    def __init__(
        self, a: Value, b: Value, c: Value, format: Format, hardware: Hardware | None, overflow: Overflow
    ) -> None:
        self.undefined = self.kinds = self.factorization = None
        self._format, self._hardware, bounds = format, hardware, hardware is not None
        inputs = a.data.dtype if a.data.itemsize <= b.data.itemsize else b.data.dtype
        self._partial: _Partial
        self._pending: tuple[_Product, ...] = ()
        self._depth: int = 0
        if isinstance(c, Sum) and c._format is format:
            if c._pending and c._pending[0].inputs != inputs:
                c.settle()
            self._partial, self._pending, self._depth = c._partial, c._pending, c._depth
        else:
            center, radius = _with_radius(c) if bounds else (c.data.astype(np.float64), None)
            is_whole = bounds and (radius is None or not radius.any()) and _is_whole(center)
            self._partial = _Partial(center, np.zeros_like(center) if radius is None else radius, is_whole)
        dtype = SINGLE if self._fits_single(a, b) else DOUBLE
        right = _factor(b, bounds, dtype, panel_width(b.data.shape[-1], dtype))
        product = _Product(_factor(a, bounds, dtype), right, inputs, overflow)
        self._pending += (product,)
        self._depth += product.depth
        if self._depth >= max(_PENDING_DEPTH, _PENDING_STEPS * product.depth):
            self.settle()

    def _fits_single(self, a: Value, b: Value) -> bool:
        """Sums of f16 are worked out in f32, which holds their products and has 13 bits to spare.

        Whole numbers come out alike either way, so no result depends on which other workgroups are in its batch.
        """
        if not a.data.dtype == b.data.dtype == self._format.dtype == HALF.dtype:
            return False
        is_whole = self._partial.whole and not (self._pending and self._pending[-1].a.center.dtype == SINGLE)
        return not (is_whole and _has_whole_data(a) and _has_whole_data(b))

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "low", "high"):
            raise AttributeError(name)
        self.settle()
        total, radius, _ = self._partial
        self.data, self.low, self.high = _rounded(total, radius if self._hardware else None, self._format)
        return getattr(self, name)

    def settle(self) -> None:
        """Adds the products that are still pending."""
        for (step, _), alike in groupby(self._steps(), itemgetter(0)):
            chain = [products for _, products in alike]
            if not self._add_compiled(step, chain):
                for products in chain:
                    self._add(step, products)
        self._pending, self._depth = (), 0

    def _steps(self) -> Iterator[tuple[tuple[_Step, Any], list[_Product]]]:
        """The pending products as they are bounded together. Each comes with its step and its factors' shapes."""
        hardware, whole, rest = self._hardware, self._partial.whole, list(self._pending)
        least = BLOCK if self._format.dtype.itemsize >= 4 else 1
        while rest:
            products, depth = [], 0
            while rest and depth < least:
                products.append(rest.pop(0))
                depth += products[-1].depth
            matters = whole or bool(hardware and hardware.half_partial_sums)
            whole_factors = matters and all(each.a.whole and each.b.whole for each in products)
            whole &= whole_factors
            dtype = products[0].a.center.dtype
            step = _Step(self._format, hardware, products[0].inputs, depth, whole, whole_factors, dtype)
            yield (step, [(each.a.center.shape, each.b.center.shape) for each in products]), products

    def _add_compiled(self, step: _Step, chain: list[list[_Product]]) -> bool:
        first, (total, radius, _) = chain[0][0], self._partial.held_in(step.dtype)
        shapes = {(each.a.center.shape, each.b.center.shape) for each in chain[0]}
        if len(shapes) > 1 or not first.has_panels:
            return False
        graph, heat = _graph(step), len(chain) * (CALL_HEAT + max(total.size, first.a.center.size))
        if not loop_of(graph).heat.is_worth_compiling(heat):
            return False
        count = 3 if step.hardware else 1
        factors = [[(each.a[:count], each.b[:count]) for each in products] for products in chain]
        after = run_chain(graph, [total, radius][: len(graph.outputs)], factors)
        if after is not None:
            self._partial = _Partial(after[0], after[-1], step.whole)
        return after is not None

    def _add(self, step: _Step, products: list[_Product]) -> None:
        def joined(arrays: list[Array], axis: int) -> Array:
            lanes = np.broadcast_shapes(*(each.shape[:AXES] for each in arrays))
            return np.concatenate(
                [np.broadcast_to(each, lanes + each.shape[AXES:]) for each in arrays], axis, dtype=DOUBLE
            )

        def factors(plane: int) -> tuple[Array, Array]:
            rights = [from_panels(each.b[plane]) if each.has_panels else each.b[plane] for each in products]
            return joined([each.a[plane] for each in products], -1), joined(rights, -2)

        (before, radius, _), format, (a, b) = self._partial.held_in(step.dtype), step.format, factors(0)
        total = before + (_sum_in_order if step.dtype == SINGLE else matmul)(a, b)
        if not max(total.max(), -total.min()) <= format.largest:
            beyond = ~np.isfinite(total.astype(format.dtype))
            rows, columns = np.isfinite(a).all(axis=-1, keepdims=True), np.isfinite(b).all(axis=-2, keepdims=True)
            made = beyond & rows & columns & np.isfinite(before)
            saturates = made & products[-1].overflow(made)
            total = np.where(saturates, format.saturated(total), np.where(beyond, total * np.inf, total))
        if step.hardware:
            size = widest = matmul(*factors(1))
            if any(terms.size is not terms.widest for each in products for terms in (each.a, each.b)):
                widest = matmul(*factors(2))
            radius = _radius(step, before, radius, total, size, widest).astype(step.dtype)
        self._partial = _Partial(total, radius, step.whole)


@fused
def _rounded(total: Array, radius: Array | None, format: Format) -> tuple[Array, Array | None, Array | None]:
    if radius is None:
        return total.astype(format.dtype), None, None
    total, radius = total.astype(DOUBLE), radius.astype(DOUBLE)
    interval = Interval(Rules(format, bounds=True), total).within(total, total, total, radius)
    return total.astype(format.dtype), interval.low.astype(format.dtype), interval.high.astype(format.dtype)


@lru_cache(maxsize=256)
def _graph(step: _Step) -> Graph:
    """What `Sum._add` does with its products, as long as nothing overflows."""
    trace = Trace(takes_shortcuts=False)
    numbers = range(5 if step.hardware else 2)
    before, *rest = (cast(Any, trace.input(number, np.ones(1, step.dtype))) for number in numbers)
    total = before + rest[1 if step.hardware else 0]
    # A sum that is not finite even here has such an operand.
    ((abs(total) > step.format.largest) & np.isfinite(total)).forbid()
    state: list[Any] = [total, _radius(step, before, rest[0], total, *rest[2:])] if step.hardware else [total]
    return trace.graph([each.index for each in state])


def _radius(step: _Step, before: Array, radius: Array, total: Array, size: Array, widest: Array) -> Array:
    """How far from `total` a device may be after a step. `size` and `widest` are products of those of `_Terms`."""
    format, hardware, inputs, depth, whole, whole_factors, dtype = step
    assert hardware
    size, radius = widest, radius + (widest - size)

    # No partial sum, in any order, is larger: at worst all products of one sign come first.
    peak = np.maximum(np.abs(before), np.abs(total)) + size / 2 + radius
    # In f32, each of our own sums has rounded too, and none exceeds twice that.
    own = peak * ((2 * depth + 8) * 2 * _SINGLE.epsilon) if dtype == SINGLE else None
    peak = peak if own is None else peak + own
    epsilon = max(format.epsilon, FLOAT8_EPSILON if inputs.itemsize == 1 else 0)
    if format.dtype.itemsize < 4:
        # Each product and each addition may round to nearest, and the result may be flushed.
        ulp = format.ulp(peak * (1 + depth * epsilon))
        error = ulp * (depth / 2) + size * (epsilon / 2)
        # Rounding to nearest loses no more than the term that is added, but the result may be truncated.
        error = np.minimum(error, size * (1 + depth * epsilon) + ulp)
        if format.dtype != np.float16:  # SPV_KHR_bfloat16 allows that on top of the rest.
            # RDNA3 flushes the sum after every two products.
            error = error + (ulp + depth / 2 * format.tiny)
        flushed = np.where(np.abs(total) < format.tiny + radius + error, dtype.type(format.tiny), 0)
        error = error + (depth * format.tiny * epsilon / 2 + flushed)
    else:
        # Each product may be truncated, and the sum of every four of them once more.
        error = peak * ((1.25 * depth + 2) * epsilon) + depth * format.tiny

    if own is not None:
        error = error + own
    if whole and hardware.exact_whole_numbers:
        error = error * ((peak > 2 / epsilon) | (radius != 0))
    elif whole and format.dtype in (np.float16, np.float32) and inputs.itemsize > 1:
        # RDNA3 adds two products at a time. Each of the three terms may lose 2^-24 of the larger product or 2^-26 of
        # the accumulator, and the sum is rounded to nearest. Rounding that to f16 at most doubles the distance from a
        # whole number. Its bf16 accumulators truncate, so they get no tighter bound.
        slight = _SINGLE.ulp(peak) * -(-depth // 2) + size * (1.5 * _SINGLE.epsilon)
        error = np.where(peak <= 2 / epsilon, slight if format is _SINGLE else 2 * slight, error)
    if hardware.half_partial_sums and inputs == np.float16 and format.dtype.itemsize > 2:
        in_half = size * ((hardware.half_partial_sums + 1) * HALF.epsilon / 2) + depth * HALF.tiny
        in_half = np.where(size <= HALF.largest, in_half, np.nan)
        error = error + (in_half * (size > 2 / HALF.epsilon) if whole_factors else in_half)
    if inputs.itemsize > 1:  # A tensor core that keeps 13 bits truncates C even where it adds only zeros.
        error = error * (size != 0)
    return cast(Array, radius + np.where(peak <= format.largest, error, np.nan))
