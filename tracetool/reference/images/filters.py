"""Filters along one axis: that of X, Y or Z, of layers, or of mip levels.

A position is a range, so a filter's result has the range of all that it gives in there. Texel N lies at position N.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.images.colors import Color, weighted
from tracetool.reference.lanes import Array, Mask
from tracetool.reference.values import worst
from tracetool.trace.images import Reduction

_FAR = 2.0**40


class Span(NamedTuple):
    """The reference's number, and the least and the greatest that a device may have."""

    center: Array
    low: Array
    high: Array

    def map(self, function: Callable[[Array], Array]) -> "Span":
        """Applies a function that never falls."""
        return Span(*map(function, self))

    def times(self, factor: Array | int) -> "Span":
        return self.map(lambda each: each * factor)

    def plus(self, term: Array | float) -> "Span":
        return self.map(lambda each: each + term)

    def snapped(self, bits: int) -> "Span":
        """The span, widened to either neighbour with so many bits of fraction."""
        scale = 2.0**bits
        return Span(self.center, np.floor(self.low * scale) / scale, np.ceil(self.high * scale) / scale)


@dataclass(frozen=True, eq=False)
class Taps:
    """`count` texels from `first` on, among which a filter picks at `position`, which counts from there."""

    first: Array
    count: int
    position: Span
    is_linear: bool
    lost: Array
    """Where the position's range is too wide to follow, or is none."""

    @staticmethod
    def around(position: Span, mask: Mask, *, is_linear: bool, most: int) -> "Taps":
        """The taps around a position. For a filter that is not linear, the position is in whole numbers."""
        lost = ~((np.ceil(position.high) - np.floor(position.low) < most) & (np.abs(position.center) < _FAR))
        center = position.center
        if lost.any():
            center = np.clip(np.nan_to_num(center), -_FAR, _FAR)
            position = position.map(lambda each: np.where(lost, center, each))
        first = np.floor(np.minimum(position.low, center))
        position = position.plus(-first)
        count = int(np.ceil(mask.pick(np.maximum(position.high, position.center)).max())) + 1
        return Taps(first.astype(np.int64), count, position, is_linear, lost)

    def weighs(self, tap: int) -> Array:
        """Where the reference's own result depends on a tap."""
        return np.asarray(np.abs(self.position.center - tap) < 1)

    def reaches(self, tap: int) -> Array:
        """Where a device's may."""
        return np.asarray((self.position.low < tap + 1) & (self.position.high > tap - 1))

    def apply(self, colors: Sequence[Color], reduction: Reduction, bounds: bool, least_weight: float) -> Color:
        """A texel with less than `least_weight` along this axis may have none in the whole filter."""
        if len(colors) == 1:
            return colors[0]
        if self.is_linear and reduction == "weighted-average":
            return self._average(colors, bounds)
        found = colors[0]
        for tap, color in enumerate(colors[1:], 1):
            if self.is_linear:
                extreme = np.minimum if reduction == "min" else np.maximum
                both = Color.exactly(extreme(found.center, color.center), worst(found.codes, color.codes))
                color = both.where(self.weighs(tap - 1), color)
            found = color.where(self.weighs(tap), found)
        if not bounds:
            return found
        if self.is_linear:
            return self._extreme(found, colors, reduction, least_weight)
        for tap, color in enumerate(colors):
            found = found.including(color, self.reaches(tap) & ~self.weighs(tap))
        return found

    def _average(self, colors: Sequence[Color], bounds: bool) -> Color:
        def weights(position: Array) -> list[Array]:
            return [np.maximum(1 - np.abs(position - tap), 0) for tap in range(self.count)]

        def total(weights: list[Array], end: str) -> Array:
            return weighted([(weight, getattr(color, end)) for weight, color in zip(weights, colors, strict=True)])

        codes = worst(*(each.codes * self.reaches(tap) for tap, each in enumerate(colors) if each.codes is not None))
        center = total(weights(self.position.center), "center")
        if not bounds:
            return Color.exactly(center, codes)
        # It is linear from texel to texel, so its extremes lie at the ends of the range or at a texel.
        ends = weights(self.position.low), weights(self.position.high)
        low = np.minimum(*(total(each, "low") for each in ends))
        found = Color(center, low, np.maximum(*(total(each, "high") for each in ends)), codes)
        for tap, color in enumerate(colors):
            found = found.including(color, (self.position.low < tap) & (tap < self.position.high))
        return found

    def _extreme(self, found: Color, colors: Sequence[Color], reduction: Reduction, least_weight: float) -> Color:
        """Any tap in reach may count, and those do that have enough weight wherever the position is."""
        for tap, color in enumerate(colors):
            found = found.including(color, self.reaches(tap))
        reach, (_, low, high) = 1 - least_weight, self.position
        counted = [(low > tap - reach) & (high < tap + reach) for tap in range(self.count)]
        pairs = list(zip(counted, colors, strict=True))
        if reduction == "min":
            return replace(found, high=reduce(np.minimum, (np.where(at, each.high, found.high) for at, each in pairs)))
        return replace(found, low=reduce(np.maximum, (np.where(at, each.low, found.low) for at, each in pairs)))
