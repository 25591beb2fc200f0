"""A cooperative matrix whose elements invocations are replacing, one index after another."""

from typing import Any, cast

import numpy as np

from tracetool.reference.fragment_layout import FragmentLayout
from tracetool.reference.lanes import AXES, Array, spread_to
from tracetool.reference.values import Value, combined


class Patched(Value):
    """A matrix that is put together only when something looks at the whole, so a loop over it copies it once."""

    __slots__ = ("base", "holders", "layout", "parts")

    def __init__(
        self, matrix: Value, layout: FragmentLayout, holders: tuple[int, ...], index: int, part: Value
    ) -> None:
        """`holders` is the shape of the lanes that share a matrix, on the last axes of lanes."""
        base, parts = patches_of(matrix, layout)
        self.base: Value = base
        self.parts: dict[int, Value] = parts | {index: part}
        self.layout, self.holders = layout, holders
        self.undefined = self.kinds = None

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "low", "high", "factorization"):
            raise AttributeError(name)
        layout, holders, count = self.layout, self.holders, len(self.parts)
        slots = np.full(layout.elements.shape[1], -1)
        slots[list(self.parts)] = np.arange(count)
        kept, places = slots[layout.indexes] < 0, slots[layout.indexes] * len(layout.elements) + layout.holders

        def join(arrays: list[Array]) -> Array:
            base, *parts = arrays
            outer = np.broadcast_shapes(*(np.shape(each) for each in parts), (1,) * AXES)[: -len(holders)]
            shares = np.stack([np.broadcast_to(each, outer + holders) for each in parts], len(outer))
            new = shares.reshape(*outer, *[1] * len(holders), -1).take(places, axis=-1)
            return np.where(kept, base, new) if kept.any() else new

        whole = combined([self.base, *self.parts.values()], join)
        self.data, self.low, self.high, self.factorization = whole.data, whole.low, whole.high, whole.factorization
        self.base, self.parts = whole, {}
        return getattr(self, name)


def share_of(matrix: Value, layout: FragmentLayout, holders: tuple[int, ...], index: int) -> Value:
    """Each holder's element of this index. A second index suggests a loop, for which all are dealt out at once."""

    def dealt(array: Array, places: Array) -> Array:
        if array.shape[AXES:] == (1, 1):
            return array[..., 0, 0]
        flat = spread_to(array, array.shape[:AXES] + layout.holders.shape).reshape(*array.shape[:AXES], -1)
        shares = flat.take(places, axis=-1).reshape(*array.shape[: AXES - len(holders)], *places.shape[:-1], *holders)
        return np.moveaxis(shares, AXES - len(holders), 0) if places.ndim > 1 else shares

    known = getattr(matrix, "shares", None)
    if known is None or known[0] is not layout:
        matrix.shares = layout, None
        return matrix.map(lambda array: dealt(array, layout.elements[:, index]))
    if known[1] is None:
        known = matrix.shares = layout, matrix.map(lambda array: dealt(array, layout.elements.T))
    return cast(Value, known[1].map(lambda array: array[index] if array.ndim > AXES else array))


def patches_of(matrix: Value, layout: FragmentLayout) -> tuple[Value, dict[int, Value]]:
    """An earlier state of the matrix, and what each index has been given since."""
    return (matrix.base, matrix.parts) if isinstance(matrix, Patched) and matrix.layout is layout else (matrix, {})
