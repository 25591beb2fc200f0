"""The expected outputs of a case, with the other results that Vulkan allows."""

from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import BY_NUMPY_NAME, ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.stated_bounds import StatedBounds

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Expected:
    values: Array
    labels: tuple[str, ...]
    """What is checked: one label for the whole buffer, or one for each part along the first axis."""
    bounds: StatedBounds = field(default_factory=StatedBounds)
    before: Array | None = None
    """The initial content. By default every element starts out wrong, so that a missing store shows."""

    @property
    def type(self) -> ElementType:
        return BY_NUMPY_NAME[self.values.dtype.name]

    @property
    def start(self) -> Array:
        if self.before is not None:
            return self.before
        bits = self.values.view(self.type.raw_dtype)
        is_wrong = self.bounds.outside(self.type, bits.ravel(), ~bits.ravel()).reshape(bits.shape)
        return np.where(is_wrong, (~bits).view(self.values.dtype), np.ones_like(self.values))

    def where_defined(self, output: Array) -> Array:
        """A device's output bytes as values, with the expected ones wherever anything is right."""
        return np.where(self.bounds.undefined, self.values, output.view(self.values.dtype).reshape(self.values.shape))

    def failed_labels(self, wrong: NDArray[np.bool_]) -> list[str]:
        parts = wrong.reshape(len(self.labels), -1)
        return [label for label, part in zip(self.labels, parts, strict=True) if part.any()]


def as_f64(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)


def cast_to(values: Array, type: ElementType) -> Array:
    with np.errstate(all="ignore"):
        return values.astype(type.dtype)


def largest(type: ElementType) -> float:
    return float(type.finfo.max) if type.kind == "float" else np.iinfo(type.dtype).max


def is_subnormal(values: Array, type: ElementType) -> Array:
    return np.asarray(np.abs(as_f64(values)) < float(type.finfo.smallest_normal))


def neighbours(exact: Array, type: ElementType) -> tuple[Array, Array]:
    """The values of the type next below and next above, as f64. Both are `exact` if the type has it."""
    size = np.abs(exact)
    nearest = cast_to(size, type)
    bits = nearest.view(type.raw_dtype)
    smaller = as_f64((bits - (as_f64(nearest) > size)).view(type.dtype))
    larger = as_f64((bits + (as_f64(nearest) < size)).view(type.dtype))
    return np.where(exact < 0, -larger, smaller), np.where(exact < 0, -smaller, larger)


def rounded(exact: Array, type: ElementType, labels: tuple[str, ...], ulps: Array | float = 0) -> Expected:
    """The result of an operation. Vulkan lets it round to either neighbour, and flush a denormal.

    `ulps` is the error that it may have beyond that.
    """
    if type.kind != "float":
        return Expected(cast_to(exact, type), labels)
    exact = as_f64(exact)
    low, high = neighbours(exact, type)
    if np.any(ulps):
        error = ulps * 2.0 ** (np.frexp(exact)[1] - 1 - type.finfo.nmant)
        low, high = np.minimum(low, exact - error), np.maximum(high, exact + error)
    return Expected(cast_to(exact, type), labels, StatedBounds(low, high, is_subnormal(exact, type)))


def with_bounds(expected: Expected, **changes: Array) -> Expected:
    return replace(expected, bounds=replace(expected.bounds, **changes))
