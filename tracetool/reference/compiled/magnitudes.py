"""What holds for every element of a node in a graph. That alone settles most tests in the formulas for bounds."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np


class Magnitudes(NamedTuple):
    most: float = math.inf
    """No magnitude is greater. Unless it is finite, an element may be NaN too."""
    least: float = 0.0
    """Only zero has a smaller one."""
    grain: float = 0.0
    """A power of two that divides every element."""
    bits: int = 64
    """The most significant bits that an element has."""

    @property
    def is_finite(self) -> bool:
        return self.most < math.inf

    def fit(self, dtype: np.dtype[Any]) -> bool:
        """Whether a float type holds every element."""
        limits = limits_of(dtype)
        return self.most <= limits.most and self.grain >= limits.grain and self.bits <= limits.bits

    def rounded(self, dtype: np.dtype[Any]) -> "Magnitudes":
        """The magnitudes of these numbers once a float type holds them, with all that follows from each other."""
        limits, (most, least, grain, bits) = limits_of(dtype), self
        if 0 < grain <= most < math.inf:
            bits = min(bits, math.frexp(most)[1] - math.frexp(grain)[1] + 1)
        if bits > limits.bits or grain < limits.grain:
            most, least = most * (1 + 2.0**-9) + limits.grain, power_below(least)
        bits = min(bits, limits.bits)
        grain = max(grain, limits.grain, power_below(least) * 2.0 ** (1 - bits))
        return Magnitudes(most if most <= limits.most else math.inf, max(least, grain), grain, bits)


@cache
def limits_of(dtype: np.dtype[Any]) -> Magnitudes:
    """The magnitudes of a type's finite numbers. Those of signed integers tell nothing of the sign."""
    if dtype.kind != "f":
        return Magnitudes(1 if dtype.kind == "b" else 2.0 ** (8 * dtype.itemsize), 1, 1)
    info = np.finfo(dtype)
    return Magnitudes(float(info.max), float(info.smallest_subnormal), float(info.smallest_subnormal), info.nmant + 1)


def power_below(number: float) -> float:
    return math.ldexp(0.5, math.frexp(number)[1]) if 0 < number < math.inf else number


def of_constant(number: float) -> Magnitudes:
    if not 0 < abs(number) < math.inf:
        return Magnitudes() if number else Magnitudes(0, math.inf, math.inf, 0)
    above, below = abs(number).as_integer_ratio()
    lowest = above & -above
    size = float(abs(number))
    return Magnitudes(size if size == abs(number) else 2 * size, size, lowest / below, (above // lowest).bit_length())


def of_result(operation: str, dtype: np.dtype[Any], operands: list[Magnitudes]) -> Magnitudes:
    a, b = operands[-2:] if len(operands) > 1 else operands * 2 or [Magnitudes()] * 2
    if dtype.kind != "f":
        limits = limits_of(dtype)
        most = {"cast": a.most, "right_shift": a.most, "bitwise_and": min(a.most, b.most), "where": max(a.most, b.most)}
        return limits._replace(most=min(most.get(operation, math.inf), limits.most)) if dtype.kind == "u" else limits
    if operation in ("negative", "absolute"):
        return a
    if operation in ("minimum", "maximum", "fmin", "where"):
        return Magnitudes(max(a.most, b.most), min(a.least, b.least), min(a.grain, b.grain), max(a.bits, b.bits))
    found = Magnitudes()
    if operation == "cast":
        found = a
    elif operation in ("add", "subtract"):
        found = Magnitudes(a.most + b.most, 0, min(a.grain, b.grain))
    elif operation == "multiply" and a.is_finite and b.is_finite:
        bits = max(a.bits, b.bits) if min(a.bits, b.bits) == 1 else a.bits + b.bits
        found = Magnitudes(
            a.most * b.most * (1 + 2.0**-50) + 5e-324, _product(a.least, b.least), _product(a.grain, b.grain), bits
        )
    elif operation in ("floor", "ceil", "trunc", "rint"):
        found = Magnitudes(a.most + 1, 1, 1)
    return found.rounded(dtype)


def _product(first: float, second: float) -> float:
    """A power of two that is no greater."""
    return power_below(min(first, 2.0**500)) * power_below(min(second, 2.0**500))
