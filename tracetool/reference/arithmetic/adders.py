"""The ways in which devices add up products, bit for bit. docs/models.md describes each and names its sources.

All numbers are f64, which holds every product exactly. A and B have K as their first axis, and `a[k] * b[k]`
broadcasts to the shape of C.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.arithmetic.rounding import NEGLIGIBLE, SINGLE, leading_power, nearest, power_of_two, truncated
from tracetool.reference.compiled import fusion
from tracetool.reference.intervals import HALF, Format
from tracetool.reference.lanes import Array

_LEAST_ALIGNMENT = 2.0**-133
"""A tensor core aligns tiny products of bf16 as if the largest were at least this."""


class Formats(NamedTuple):
    a: Format
    b: Format
    result: Format


class Span(NamedTuple):
    low: Array
    high: Array

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))


Pairs = tuple[tuple[Array, Array], ...]
"""The two factors of each product. Taken one by one, they are element-wise, and can be compiled."""
SpanPairs = tuple[tuple[Span, Span], ...]


class Adder(ABC):
    cost: ClassVar[float]
    """The counted work of `add` for one product."""

    @abstractmethod
    def add(self, a: Array, b: Array, c: Array, formats: Formats) -> Array:
        """C plus the products of one instruction."""

    @abstractmethod
    def span(self, a: Span, b: Span, c: Span, formats: Formats) -> Span:
        """A range that holds what `add` gives for any operands in these ranges."""


@dataclass(frozen=True)
class Aligned(Adder):
    """A tensor core: the terms of a block are truncated on the grid of the largest, and added exactly."""

    cost = 2.0
    block: int
    bits: int
    """The grid lies this far below the largest exponent. A product's exponent is the sum of its factors'."""
    result_bits: int | None = 23
    """The fraction bits to which an f32 result is truncated. None: it is rounded to nearest, as narrower ones are."""

    def add(self, a: Array, b: Array, c: Array, formats: Formats) -> Array:
        left, right = power_of_two(a, formats.a), power_of_two(b, formats.b)
        for part in _blocks(len(a), self.block):
            c = self._add_block(_pairs(a, b, part), _pairs(left, right, part), c, formats.result)
        return c

    @fusion.fused
    def _add_block(self, factors: Pairs, powers: Pairs, c: Array, result: Format) -> Array:
        largest = reduce(np.maximum, (x * y for x, y in powers), power_of_two(c, result))
        scale = 2.0**self.bits / np.maximum(largest, _LEAST_ALIGNMENT)
        total = (reduce(np.add, (np.trunc(x * y * scale) for x, y in factors)) + np.trunc(c * scale)) / scale
        return self._rounded(total, result) + 0.0

    def span(self, a: Span, b: Span, c: Span, formats: Formats) -> Span:
        for products, grid in _truncated_blocks(a, b, formats, self.block, self.bits):
            largest = np.maximum(power_of_two(c.magnitude, formats.result), _LEAST_ALIGNMENT)
            slack = np.maximum(grid, largest * 2.0**-self.bits) * (self.block + 1)
            ends = c.low + products.low - slack, c.high + products.high + slack
            c = Span(*(self._rounded(end, formats.result) for end in ends))
        return c

    def _rounded(self, total: Array, format: Format) -> Array:
        if format is not SINGLE or self.result_bits is None:
            return nearest(total, format)
        return truncated(total, format, self.result_bits)

    def __str__(self) -> str:
        ending = "rounded to nearest" if self.result_bits is None else f"truncated to {self.result_bits} bits"
        return f"blocks of {self.block}, each term truncated to {self.bits} bits, an f32 sum {ending}"


@dataclass(frozen=True)
class OnesComplement(Adder):
    """RDNA3: pairs of products, on a grid. A term whose sign is not the accumulator's comes out one step larger."""

    cost = 10.0

    def add(self, a: Array, b: Array, c: Array, formats: Formats) -> Array:
        a, b = (each if format is HALF else format.flushed(each) for each, format in zip((a, b), formats, strict=False))
        left, right = power_of_two(a, formats.a), power_of_two(b, formats.b)
        floor = HALF.tiny if formats.result is HALF else NEGLIGIBLE
        for part in _blocks(len(a), 2):
            products, c = a[part] * b[part], c if formats.result is HALF else SINGLE.flushed(c)
            leading = np.maximum(np.abs(products).max(axis=0), np.abs(c))
            grid = np.maximum(
                (left[part] * right[part]).max(axis=0) * 2.0**-24, leading_power(np.maximum(leading, floor)) * 2.0**-26
            )
            opposed = (np.signbit(products) != np.signbit(c)).sum(axis=0) * (leading != 0)
            steps = np.trunc(products / grid).sum(axis=0) + np.trunc(c / grid) - np.copysign(opposed, c)
            c = self._rounded(steps * grid + 0.0, formats.result)
        return c

    def span(self, a: Span, b: Span, c: Span, formats: Formats) -> Span:
        a, b = (Span(*format.flushable(*each)) for each, format in zip((a, b), formats, strict=False))
        for products, slack in _truncated_blocks(a, b, formats, 2, 24):
            slack = np.maximum(slack, power_of_two(c.magnitude, formats.result) * 2.0**-24) * 3
            slack += SINGLE.tiny + HALF.tiny * 2.0**-24 * (formats.result is HALF)
            ends = c.low + products.low - slack, c.high + products.high + slack
            c = Span(*(self._rounded(end, formats.result) for end in ends))
        return c

    @staticmethod
    def _rounded(total: Array, format: Format) -> Array:
        if format is HALF:
            return nearest(total, HALF)
        # It rounds to 24 bits before it looks at the exponent, and has no subnormal results.
        step = leading_power(np.maximum(np.abs(total), NEGLIGIBLE)) * SINGLE.epsilon
        single = nearest(SINGLE.flushed(np.rint(total / step) * step), SINGLE) + 0.0
        return single if format is SINGLE else truncated(single, format, format.fraction_bits)

    def __str__(self) -> str:
        return "pairs of products on a grid of 24 bits, opposed terms in ones' complement"


@dataclass(frozen=True)
class Sequential(Adder):
    """Ordinary arithmetic, rounded to nearest: the products of a block are summed, and then added to C."""

    cost = 6.0
    block: int | None
    """None: all those of an instruction."""
    partial: Literal["f16", "f32", "result"] = "result"
    """The type of the block's sum."""
    fused: bool = False
    """Whether a product is added before it is rounded."""
    order: Literal["ascending", "even-odd", "pairwise"] = "ascending"
    flushes: bool = False
    """Whether an f32 denormal counts as zero, in C and in the result."""

    def add(self, a: Array, b: Array, c: Array, formats: Formats) -> Array:
        for part in _blocks(len(a), self.block or len(a)):
            c = self._add_block(_pairs(a, b, part), c, formats.result)
        return c

    @fusion.fused
    def _add_block(self, factors: Pairs, c: Array, result: Format) -> Array:
        return self._sum([x * y for x, y in factors], c, result)

    def span(self, a: Span, b: Span, c: Span, formats: Formats) -> Span:
        # Each step is monotone.
        for part in _blocks(len(a.low), self.block or len(a.low)):
            c = self._span_block(_spans(a, b, part), c, formats.result)
        return c

    @fusion.fused
    def _span_block(self, factors: SpanPairs, c: Span, result: Format) -> Span:
        lows, highs = zip(*(_product(*each) for each in factors), strict=True)
        return Span(self._sum(lows, c.low, result), self._sum(highs, c.high, result))

    def _sum(self, products: Sequence[Array], c: Array, result: Format) -> Array:
        format = {"f16": HALF, "f32": SINGLE, "result": result}[self.partial]

        def plus(first: Array, second: Array) -> Array:
            return nearest(first + second, format)

        if self.fused and self.block == 1:
            return nearest(c + products[0], result)
        terms = [each if self.fused else nearest(each, format) for each in products]
        if self.order == "even-odd":
            terms = terms[::2] + terms[1::2]
        while self.order == "pairwise" and len(terms) % 2 == 0:
            terms = list(map(plus, terms[::2], terms[1::2]))
        if self.flushes and result is SINGLE:
            return SINGLE.flushed(plus(SINGLE.flushed(c), reduce(plus, terms)))
        total = c + reduce(plus, terms)
        return nearest(nearest(total, format) if format.fraction_bits > result.fraction_bits else total, result)

    def __str__(self) -> str:
        fused = "fused" if self.fused else "not fused"
        if self.block == 1:
            return f"one product at a time, {fused}"
        block = f"blocks of {self.block}" if self.block else "all products"
        type = "the result's type" if self.partial == "result" else self.partial
        flushed = ", f32 denormals flushed" if self.flushes else ""
        return f"{block} summed in {type}, in {self.order} order, {fused}{flushed}"


def _pairs(a: Array, b: Array, part: slice) -> Pairs:
    return tuple(zip(a[part], b[part], strict=True))


def _spans(a: Span, b: Span, part: slice) -> SpanPairs:
    return tuple(zip(*(map(Span, each.low[part], each.high[part]) for each in (a, b)), strict=True))


def _product(a: Span, b: Span) -> Span:
    corners = [x * y for x in a for y in b]
    return Span(reduce(np.minimum, corners), reduce(np.maximum, corners))


@fusion.fused
def _sum_and_grid(factors: SpanPairs, powers: Pairs, bits: int) -> tuple[Span, Array]:
    total = Span(*(reduce(np.add, ends) for ends in zip(*(_product(*each) for each in factors), strict=True)))
    return total, reduce(np.maximum, (x * y for x, y in powers)) * 2.0**-bits


def _truncated_blocks(a: Span, b: Span, formats: Formats, block: int, bits: int) -> Iterator[tuple[Span, Array]]:
    """For each block: the exact sum of its products, and the coarsest grid that they can set."""
    left, right = power_of_two(a.magnitude, formats.a), power_of_two(b.magnitude, formats.b)
    for part in _blocks(len(left), block):
        yield _sum_and_grid(_spans(a, b, part), _pairs(left, right, part), bits)


def _blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
