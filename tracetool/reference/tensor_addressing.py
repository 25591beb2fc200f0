"""Tensor layouts and views, and where they put the elements of a matrix."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.lanes import AXES, Array, compact, padded, uniform

Clamp = Literal["Undefined", "Constant", "ClampToEdge", "Repeat", "RepeatMirrored"]
WORD = 0xFFFFFFFF
_MOST_KNOWN = 32


@dataclass(frozen=True, eq=False)
class TensorState:
    """A layout or a view. Each field has some unsigned words for each lane, which are held in 64 bits."""

    fields: dict[str, tuple[Array, ...]]
    unknown: Array
    """The codes of origins, where a field is unpredictable."""

    @staticmethod
    def layout(dimensions: int) -> "TensorState":
        zeros = dict.fromkeys(("dimension", "stride", "offset", "span"), (0,) * dimensions)
        return _uniform_state({**zeros, "block": (1,) * dimensions, "clamp": (0,)})

    @staticmethod
    def view(dimensions: int) -> "TensorState":
        return _uniform_state({"dimension": (0,) * dimensions, "stride": (0,) * dimensions, "clip": (0, WORD) * 2})

    def __getitem__(self, name: str) -> tuple[Array, ...]:
        return self.fields[name]

    def changed(self, **fields: Sequence[Array]) -> "TensorState":
        assert all(len(words) == len(self[name]) for name, words in fields.items()), "a dimension is missing"
        return replace(self, fields=self.fields | {name: tuple(words) for name, words in fields.items()})

    def merge(self, condition: Array, other: "TensorState") -> "TensorState":
        def choose(ours: Array, theirs: Array) -> Array:
            return ours if ours is theirs else np.where(condition, ours, theirs)

        fields = {name: tuple(map(choose, words, other[name])) for name, words in self.fields.items()}
        return TensorState(fields, choose(self.unknown, other.unknown))


class View(NamedTuple):
    state: TensorState
    has_dimensions: bool
    permutation: list[int]


class Addressing(NamedTuple):
    """Arrays over the elements of matrices."""

    terms: list[Array]
    """Of the position, one for each dimension."""
    blocks: list[Array]
    within_blocks: list[Array]
    clipped: Array
    outside: Array
    """Whether a coordinate lies outside the tensor, before any clamping."""
    has_64bit_indexing: bool = False

    @property
    def position(self) -> Array:
        """Where each element lies in the tensor, in components or in blocks."""
        total = reduce(np.add, self.terms)
        return np.asarray(total if self.has_64bit_indexing else total & WORD)

    def offsets(self, start: Array, size: int) -> Array:
        """`start + position * size`. Unless that wraps, the terms stay small until the last sum."""
        is_plain = all(each.min() >= 0 for each in self.terms) and sum(int(each.max()) for each in self.terms) <= WORD
        return np.asarray(
            reduce(np.add, [each * size for each in (self.terms if is_plain else [self.position])], start)
        )

    def lines(self, axis: int, length: int) -> Array | None:
        """The position of the first element along an axis, if the others follow it without a gap."""
        along = [term for term in self.terms if term.shape[axis] > 1]
        if len(along) != 1 or along[0].shape[axis] != length or (np.diff(along[0], axis=axis) != 1).any():
            return None
        firsts = self._replace(terms=[term.take([0], axis) for term in self.terms]).position
        return firsts if firsts.max() + length <= WORD else None


def packed_strides(extents: Sequence[Array]) -> list[Array]:
    strides = [uniform(1, np.int64)]
    for extent in extents[:0:-1]:
        strides.insert(0, strides[0] * extent & WORD)
    return strides


def address(
    layout: TensorState, view: View | None, shape: tuple[int, int], clamp: Clamp, known: dict[Any, Any]
) -> Addressing:
    """The states are uniform within the scope of the matrix. `known` keeps what the slices of one size share."""
    spans = _field(layout, "span")
    words = [*spans, *(word for name in view.state.fields for word in _field(view.state, name))] if view else spans
    if all(each.size == 1 for each in words):
        key = (shape, len(spans), view and (view.has_dimensions, *view.permutation), *(each.item() for each in words))
        if key not in known:
            if len(known) >= _MOST_KNOWN:
                known.clear()
            known[key] = _in_span(spans, view, shape)
        coordinates, clipped = known[key]
    else:
        coordinates, clipped = _in_span(spans, view, shape)
    outside = reduce(np.logical_or, [span == 0 for span in spans])
    blocks, within_blocks = [], []
    for place, offset, extent, block in zip(coordinates, *(_field(layout, n) for n in _PER_DIMENSION), strict=True):
        coordinate = (place + offset).astype(np.int32).astype(np.int64)
        if (beyond := (coordinate < 0) | (coordinate >= extent)).any():
            outside = outside | beyond
            coordinate = _clamped(coordinate, extent, clamp)
        blocks.append((coordinate & WORD) // block)
        within_blocks.append(_compact((coordinate & WORD) % block))
    terms = [block * stride for block, stride in zip(blocks, _field(layout, "stride"), strict=True)]
    return Addressing(terms, blocks, within_blocks, clipped, outside & ~clipped)


def _in_span(spans: list[Array], view: View | None, shape: tuple[int, int]) -> tuple[list[Array], Array]:
    """The coordinates of each element from the corner of the slice, and whether the view clips it."""
    rows, columns = (each.reshape((1,) * AXES + each.shape) for each in np.indices(shape, sparse=True))
    clipped = np.zeros((1,) * (AXES + 2), bool)
    if view is None:
        index = rows * shape[1] + columns
    else:
        first_row, height, first_column, width = _field(view.state, "clip")
        rows, columns = rows - first_row, columns - first_column
        clipped = _compact((rows < 0) | (rows >= height) | (columns < 0) | (columns >= width))
        index = _through_view(view, spans, np.where(clipped, 0, rows * np.minimum(shape[1], width) + columns))
    return _unflatten(index, spans, range(len(spans))), clipped


_PER_DIMENSION = ("offset", "dimension", "block")


def _uniform_state(fields: dict[str, tuple[int, ...]]) -> TensorState:
    arrays = {name: tuple(uniform(word, np.int64) for word in words) for name, words in fields.items()}
    return TensorState(arrays, uniform(0, np.uint8))


def _field(state: TensorState, name: str) -> list[Array]:
    return [padded(compact(word, range(AXES)), AXES + 2) for word in state[name]]


def _through_view(view: View, spans: list[Array], index: Array) -> Array:
    if view.has_dimensions:
        extents, strides = _field(view.state, "dimension"), _field(view.state, "stride")
    else:
        extents = spans[: len(view.permutation)]
        strides = [padded(each, AXES + 2) for each in packed_strides([span[..., 0, 0] for span in extents])]
    return _flatten(_unflatten(index, extents, view.permutation), strides)


def _unflatten(index: Array, extents: list[Array], order: Sequence[int]) -> list[Array]:
    """`order` lists the dimensions from the slowest to the fastest."""
    coordinates = {}
    for dimension in reversed(order):
        index, coordinate = np.divmod(index, extents[dimension])
        coordinates[dimension] = _compact(coordinate)
    return [coordinates[dimension] for dimension in range(len(extents))]


def _flatten(coordinates: list[Array], strides: list[Array]) -> Array:
    terms = [coordinate * stride for coordinate, stride in zip(coordinates, strides, strict=True)]
    return np.asarray(reduce(np.add, terms) & WORD)


def _clamped(coordinate: Array, extent: Array, clamp: Clamp) -> Array:
    if clamp == "Undefined":
        return coordinate
    if clamp == "Repeat":
        return np.asarray(coordinate % extent)
    if clamp == "RepeatMirrored":
        folded = coordinate % (2 * extent - 2)
        return np.asarray(np.where(folded >= extent, 2 * extent - 2 - folded, folded))
    return np.asarray(np.maximum(np.minimum(coordinate, extent - 1), 0))


def _compact(array: Array) -> Array:
    """Most coordinates depend on the row or on the column alone."""
    return compact(array, (AXES, AXES + 1))
