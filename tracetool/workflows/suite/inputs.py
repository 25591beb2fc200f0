"""Random and edge values of each element type, as inputs of cases."""

import numpy as np

from tracetool.elements import ElementType
from tracetool.workflows.suite.case import Random
from tracetool.workflows.suite.expected import Array, as_f64, cast_to

Shape = int | tuple[int, ...]


def any_bits(rng: Random, type: ElementType, shape: Shape) -> Array:
    bits = rng.integers(0, 1 << type.bits, shape, type.raw_dtype)
    return np.asarray(bits.view(type.dtype))


def ordinary_values(rng: Random, type: ElementType, shape: Shape) -> Array:
    """Any integer. Floats are from 1/16 to 16 in size, so f64 holds sums and products."""
    if type.kind != "float":
        return any_bits(rng, type, shape)
    numbers = rng.choice([-1, 1], shape) * 2 ** rng.uniform(-4, 4, shape)
    return cast_to(numbers, type)


def whole_numbers(rng: Random, type: ElementType, shape: Shape, peak: int) -> Array:
    return cast_to(rng.integers(0 if type.kind == "unsigned" else -peak, peak + 1, shape), type)


def divisors(rng: Random, type: ElementType, shape: Shape) -> Array:
    """Integers of every size, but not 0 or -1, which can make a quotient undefined."""
    numbers = any_bits(rng, type, shape) >> rng.integers(0, type.bits, shape, type.dtype)
    return np.where((numbers == 0) | (~numbers == 0), 3, numbers)


def edge_values(type: ElementType) -> Array:
    """Both zeros, the ends of the subnormal and of the normal numbers, infinities and NaN; or an integer's ends."""
    if type.kind != "float":
        limits = np.iinfo(type.dtype)
        return np.array([0, 1, limits.max, limits.max - 1, limits.min, limits.min + 1], type.dtype)
    info = type.finfo
    tiny, normal = float(info.smallest_subnormal), float(info.smallest_normal)
    sizes = np.array([0, tiny, normal - tiny, normal, 1, float(info.max), np.inf, np.nan])
    return cast_to(np.concatenate([sizes, -sizes]), type)


def with_edge_values(rng: Random, type: ElementType, shape: Shape) -> Array:
    """Any bits, and edge values in about a quarter of the places."""
    return np.where(rng.random(shape) < 0.25, rng.choice(edge_values(type), shape), any_bits(rng, type, shape))


def finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(as_f64(values))])
