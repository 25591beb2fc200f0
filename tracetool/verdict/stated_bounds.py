"""Bounds that the author of a dispatch states for its outputs, in place of those that the reference derives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.views import as_numbers

PerElement = Any
"""An array with an entry for each element, or one scalar for all."""


@dataclass(frozen=True, eq=False)
class StatedBounds:
    """What the floats of one memory may be, beside the recorded bits.

    Any NaN stands for a recorded NaN. The defaults allow nothing more, not even the other zero.
    """

    low: PerElement = np.inf
    high: PerElement = -np.inf
    may_flush: PerElement = False
    """Zero is right too."""
    undefined: PerElement = False
    """Anything is right."""

    def outside(self, type: ElementType, expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[np.bool_]:
        """Marks the wrong elements. `expected` and `actual` are the flat bits of the whole memory."""
        right = expected == actual
        if type.kind == "float":
            numbers = as_numbers(actual, type)
            right |= np.isnan(numbers) & np.isnan(as_numbers(expected, type))
            right |= (np.ravel(self.low) <= numbers) & (numbers <= np.ravel(self.high))
            right |= np.ravel(self.undefined) | (np.ravel(self.may_flush) & (numbers == 0))
        return np.asarray(~right)
