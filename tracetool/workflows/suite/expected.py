"""What a buffer must hold after a case, with the other results that Vulkan allows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import BY_NUMPY_NAME, ElementType

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Tolerance:
    """An element may be anything from `low` to `high`, zero where `flushes`, and anything at all where `free`."""

    low: Array
    high: Array
    flushes: Array
    free: Array


@dataclass(frozen=True, eq=False)
class Expected:
    values: Array
    labels: tuple[str, ...]
    """What is checked: one label for the whole buffer, or one for each part along the first axis."""
    tolerance: Tolerance | None = None
    """None: only these bits are right, but for a NaN's payload."""
    before: Array | None = None
    """None: every bit starts out wrong, so that a store which is left out shows."""

    @property
    def type(self) -> ElementType:
        return BY_NUMPY_NAME[self.values.dtype.name]

    @property
    def start(self) -> Array:
        if self.before is not None:
            return self.before
        start = (~self.values.view(self.type.raw_dtype)).view(self.values.dtype)
        return np.where(self.wrong(start), start, np.ones_like(start))

    def wrong(self, actual: Array) -> NDArray[np.bool_]:
        raw = self.type.raw_dtype
        right = actual.view(raw) == self.values.view(raw)
        if self.type.kind == "float":
            numbers = wide(actual)
            right |= np.isnan(numbers) & np.isnan(wide(self.values))
            if tolerance := self.tolerance:
                right |= (tolerance.low <= numbers) & (numbers <= tolerance.high)
                right |= tolerance.free | (tolerance.flushes & (numbers == 0))
        return np.asarray(~right)

    def failed_labels(self, wrong: NDArray[np.bool_]) -> list[str]:
        parts = wrong.reshape(len(self.labels), -1)
        return [label for label, part in zip(self.labels, parts, strict=True) if part.any()]


def wide(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)


def narrow(values: Array, type: ElementType) -> Array:
    with np.errstate(all="ignore"):
        return values.astype(type.dtype)


def largest(type: ElementType) -> float:
    return float(type.finfo.max) if type.kind == "float" else np.iinfo(type.dtype).max


def is_subnormal(values: Array, type: ElementType) -> Array:
    return np.asarray(np.abs(wide(values)) < float(type.finfo.smallest_normal))


def neighbours(exact: Array, type: ElementType) -> tuple[Array, Array]:
    """The values of the type next below and next above, as f64. Both are `exact` if the type has it."""
    size = np.abs(exact)
    nearest = narrow(size, type)
    bits = nearest.view(type.raw_dtype)
    smaller = wide((bits - (wide(nearest) > size)).view(type.dtype))
    larger = wide((bits + (wide(nearest) < size)).view(type.dtype))
    return np.where(exact < 0, -larger, smaller), np.where(exact < 0, -smaller, larger)


def rounded(exact: Array, type: ElementType, labels: tuple[str, ...], ulps: Array | float = 0) -> Expected:
    """The result of an operation. Vulkan lets it round to either neighbour, and flush a denormal.

    `ulps` is the error that it may have beyond that.
    """
    if type.kind != "float":
        return Expected(narrow(exact, type), labels)
    exact = wide(exact)
    low, high = neighbours(exact, type)
    if np.any(ulps):
        error = ulps * 2.0 ** (np.frexp(exact)[1] - 1 - type.finfo.nmant)
        low, high = np.minimum(low, exact - error), np.maximum(high, exact + error)
    tolerance = Tolerance(low, high, is_subnormal(exact, type), np.zeros(exact.shape, bool))
    return Expected(narrow(exact, type), labels, tolerance)


def with_leeway(expected: Expected, **changes: Array) -> Expected:
    assert expected.tolerance
    return replace(expected, tolerance=replace(expected.tolerance, **changes))
