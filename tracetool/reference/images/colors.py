"""The components of a texel for each lane, with their ranges."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.lanes import Array
from tracetool.reference.values import worst


@dataclass(frozen=True, slots=True, eq=False)
class Color:
    """The arrays have an axis of components before those of the lanes. Floats are f64, and integers have 64 bits.

    Where it is exact, the three are one array.
    """

    center: Array
    low: Array
    high: Array
    codes: Array | None = None
    """The origins of what is unpredictable."""

    @staticmethod
    def exactly(numbers: Array, codes: Array | None = None) -> "Color":
        return Color(numbers, numbers, numbers, codes)

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    def map(self, function: Callable[[Array], Array]) -> "Color":
        """Applies a function that never falls."""
        if self.is_exact:
            return Color.exactly(function(self.center), self.codes)
        return Color(function(self.center), function(self.low), function(self.high), self.codes)

    def component(self, index: int) -> "Color":
        def take(array: Array) -> Array:
            return array[index : index + 1] if len(array) > 1 else array

        return replace(self.map(take), codes=None if self.codes is None else take(self.codes))

    def widened(self, slack: Array | float) -> "Color":
        return Color(self.center, self.low - slack, self.high + slack, self.codes)

    def tainted(self, codes: Array | None) -> "Color":
        """`codes` has the axes of lanes."""
        return self if codes is None else replace(self, codes=worst(self.codes, codes[None]))

    def where(self, condition: Array, other: "Color") -> "Color":
        """This one in the lanes where the condition holds, and the other elsewhere."""
        if condition.all() or not condition.any():
            return self if condition.all() else other
        return _joined([self, other], lambda both: np.where(condition, *both))

    def including(self, other: "Color", where: Array) -> "Color":
        """The color, widened so that a device may have the other one too in these lanes."""
        if not where.any():
            return self
        low = np.where(where, np.minimum(self.low, other.low), self.low)
        high = np.where(where, np.maximum(self.high, other.high), self.high)
        return Color(self.center, low, high, worst(self.codes, None if other.codes is None else other.codes * where))


def stacked(components: Sequence[Color]) -> Color:
    if len(components) == 1:
        return components[0]
    return _joined(components, lambda arrays: np.concatenate(np.broadcast_arrays(*arrays)))


def weighted(terms: Sequence[tuple[Array, Array]]) -> Array:
    """The sum of weights times numbers, to which a weight of zero adds nothing even for an infinity."""
    total = reduce(np.add, (weight * numbers for weight, numbers in terms))
    if np.isnan(total).any():
        return reduce(np.add, (np.where(weight == 0, 0.0, weight * numbers) for weight, numbers in terms))
    return total


def _joined(colors: Sequence[Color], join: Callable[[list[Array]], Array]) -> Color:
    center, codes = join([each.center for each in colors]), None
    if any(each.codes is not None for each in colors):
        none = np.zeros((1,) * center.ndim, np.uint8)
        codes = join([none if each.codes is None else each.codes for each in colors])
    if all(each.is_exact for each in colors):
        return Color.exactly(center, codes)
    return Color(center, join([each.low for each in colors]), join([each.high for each in colors]), codes)
