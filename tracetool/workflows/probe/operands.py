"""Operands that show how a device rounds: ordinary ones, and those that strain each corner of an adder."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracetool.elements import ElementType
from tracetool.workflows.suite.case import Random
from tracetool.workflows.suite.expected import Array
from tracetool.workflows.suite.inputs import any_bits

Shape = tuple[int, ...]


class Operands(NamedTuple):
    a: Array
    b: Array
    c: Array


def _spread(rng: Random, shape: Shape, lowest: float, highest: float) -> Array:
    return np.asarray(rng.choice([-1, 1], shape) * 2 ** rng.uniform(lowest, highest, shape))


def _sprinkled(rng: Random, numbers: Array, others: list[float], share: float) -> Array:
    return np.where(rng.random(numbers.shape) < share, rng.choice(others, numbers.shape), numbers)


def _any_exponent(rng: Random, shape: Shape, type: ElementType) -> Array:
    return _spread(rng, shape, type.finfo.minexp - type.finfo.nmant - 1, type.finfo.maxexp - 0.2)


def _tiny(rng: Random, shape: Shape, type: ElementType, is_factor: bool) -> Array:
    """Products and sums around the least normal number."""
    least = type.finfo.minexp / (2 if is_factor else 1)
    return _sprinkled(rng, _spread(rng, shape, least - 12, least + 1), [0.0, -0.0], 0.3)


def _huge(rng: Random, shape: Shape, type: ElementType, is_factor: bool) -> Array:
    """Products and sums around the largest number."""
    most = type.finfo.maxexp / 2 - 0.5 if is_factor else type.finfo.maxexp - 0.01
    return _spread(rng, shape, most - 2, most)


KINDS: dict[str, Callable[[Random, Shape, ElementType, bool], Array]] = {
    "normal": lambda rng, shape, *_: rng.standard_normal(shape),
    "positive": lambda rng, shape, *_: rng.random(shape),
    "whole": lambda rng, shape, *_: rng.integers(-40, 41, shape).astype(float),
    "wide": lambda rng, shape, *_: _spread(rng, shape, -12, 5),
    "cancelling": lambda rng, shape, *_: _spread(rng, shape, -7, -3),
    "ties": lambda rng, shape, *_: rng.choice([-1, 1], shape) * 2.0 ** rng.integers(-13, 2, shape),
    "zeros": lambda rng, shape, *_: _sprinkled(rng, _spread(rng, shape, -2, 2), [0.0, -0.0, -0.0], 0.85),
    "any exponent": lambda rng, shape, type, _: _sprinkled(rng, _any_exponent(rng, shape, type), [0.0], 0.5),
    "tiny": _tiny,
    "huge": _huge,
    "subnormal": lambda rng, shape, type, _: np.where(
        rng.random(shape) < 0.9, _tiny(rng, shape, type, False), _spread(rng, shape, 0, 8)
    ),
    "specials": lambda rng, shape, *_: _sprinkled(
        rng, rng.standard_normal(shape), [np.inf, -np.inf, np.inf, -np.inf, np.nan, 0.0], 0.02
    ),
}
"""Each is given the shape, the type, and whether it is for A or B."""


def operands(kind: str, rng: Random, sizes: tuple[int, int, int], types: tuple[ElementType, ...]) -> Operands:
    """Operands of an M×N×K product with these types of A, B and C. Integers have any bits, whatever the kind."""
    m, n, k = sizes
    shapes = (m, k), (k, n), (m, n)
    if types[0].kind != "float":
        return Operands(*(any_bits(rng, type, shape) for shape, type in zip(shapes, types, strict=True)))
    a, b, c = (KINDS[kind](rng, *each) for each in zip(shapes, types, (True, True, False), strict=True))
    if kind == "cancelling":
        # Two large products cancel, which leaves what the adder has kept of the small ones, even in an f16 result.
        largest = min(14, types[0].finfo.maxexp - 2)
        a[:, 0] = a[:, 1] = 2.0 ** rng.integers(-3, largest, m)
        b[0] = 2.0 ** rng.integers(-3, largest, n)
        b[1] = -b[0]
    with np.errstate(over="ignore"):
        return Operands(*map(_narrowed, (a, b, c), types))


def _narrowed(numbers: Array, type: ElementType) -> Array:
    """Some versions of ml_dtypes round by way of f32. With this, all give the same operands."""
    return (numbers if type.name == "f16" else numbers.astype(np.float32)).astype(type.dtype)
