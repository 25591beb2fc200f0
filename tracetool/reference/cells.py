"""Function and Private variables, which hold whole values rather than bytes."""

from collections.abc import Callable
from typing import Any

from tracetool.reference.lanes import EVERY_LANE, Array, Mask
from tracetool.spirv.types import Type

Merge = Callable[[Array, Any, Any, Type], Any]
MAX_LAYERS = 4


class Cell:
    """Stores are stacked with their masks, and merged only when a load spans several.

    So a loop counter under a divergent branch stays one number, and a matrix is not copied at each step.
    """

    __slots__ = ("layers", "type", "variable")

    def __init__(self, variable: int, type: Type, initial: Any) -> None:
        self.variable = variable
        self.type = type
        self.layers: tuple[tuple[Mask, Any], ...] = ((EVERY_LANE, initial),)

    def load(self, mask: Mask, merge: Merge) -> Any:
        while not self.layers[-1][0].covers(mask):
            self._merge_top(merge)
        return self.layers[-1][1]

    def store(self, mask: Mask, value: Any, merge: Merge) -> None:
        if mask.full:
            self.layers = ((mask, value),)
            return
        while mask.covers(self.layers[-1][0]):
            self.layers = self.layers[:-1]
        if len(self.layers) >= MAX_LAYERS:
            self._merge_top(merge)
        self.layers = (*self.layers, (mask, value))

    def _merge_top(self, merge: Merge) -> None:
        *rest, (lower_mask, lower), (upper_mask, upper) = self.layers
        mask = lower_mask if lower_mask.covers(upper_mask) else lower_mask | upper_mask
        merged = (mask, merge(upper_mask.array, upper, lower, self.type))
        self.layers = (merged,) if mask.full else (*rest, merged)
