"""The invocations that run at once.

An array over invocations has five axes: three of workgroups, then subgroup and lane. An axis along which a value does
not vary has length 1, so what is uniform stays small. A cooperative matrix adds two axes, for rows and columns.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetool.lazy_dataclass import dataclass

Array = NDArray[Any]
Triple = tuple[int, int, int]
Scope = Literal["subgroup", "workgroup"]

AXES = 5
SUBGROUP, LANE = 3, 4
UNIFORM = (1,) * AXES
SCOPE_AXES: dict[Scope, tuple[int, ...]] = {"subgroup": (LANE,), "workgroup": (SUBGROUP, LANE)}


def uniform(number: Any, dtype: Any) -> Array:
    return np.array(number, dtype).reshape(UNIFORM)


def padded(array: Array, ndim: int) -> Array:
    """The array with axes of length 1 at the end, so that it broadcasts against matrices."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim)) if array.ndim < ndim else array


def spread_to(array: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, which takes microseconds even where it has nothing to do."""
    return array if array.shape == shape else np.broadcast_to(array, shape)


@lru_cache(maxsize=1024)
def common_shape(shapes: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


class Invocation(NamedTuple):
    group: Triple
    local: Triple
    subgroup: int
    lane: int

    def __str__(self) -> str:
        return f"invocation {self.local} of workgroup {self.group}"


@dataclass(frozen=True, eq=False)
class Batch:
    """Whole workgroups, which run in lockstep."""

    group_ids: tuple[Array, Array, Array]
    """X, Y and Z of WorkgroupId."""
    workgroup_size: Triple
    subgroup_size: int

    @cached_property
    def shape(self) -> tuple[int, ...]:
        groups = np.broadcast_shapes(*(each.shape for each in self.group_ids))[:SUBGROUP]
        return (*groups, -(-math.prod(self.workgroup_size) // self.subgroup_size), self.subgroup_size)

    @cached_property
    def group_index(self) -> Array:
        """Numbers the workgroups of this batch from 0."""
        return np.arange(math.prod(self.shape[:SUBGROUP])).reshape(*self.shape[:SUBGROUP], 1, 1)

    @cached_property
    def local_index(self) -> Array:
        return np.arange(math.prod(self.shape[SUBGROUP:])).reshape(1, 1, 1, *self.shape[SUBGROUP:])

    @cached_property
    def index(self) -> Array:
        """Numbers the lanes of this batch from 0."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    @cached_property
    def lane(self) -> Array:
        return np.arange(self.subgroup_size).reshape(1, 1, 1, 1, -1)

    @cached_property
    def exists(self) -> Array:
        """False for the lanes that a workgroup's last subgroup lacks."""
        present = self.local_index < math.prod(self.workgroup_size)
        return uniform(True, bool) if present.all() else present

    def invocation(self, index: int) -> Invocation:
        """The one with this `index`."""
        place = np.unravel_index(index, self.shape)
        x, y, z = (int(np.broadcast_to(ids, self.shape)[place]) for ids in self.group_ids)
        subgroup, lane = int(place[SUBGROUP]), int(place[LANE])
        width, height, _ = self.workgroup_size
        local = subgroup * self.subgroup_size + lane
        return Invocation((x, y, z), (local % width, local // width % height, local // width // height), subgroup, lane)

    def first(self, where: Array) -> Invocation:
        """The first invocation for which anything in `where` is true."""
        place = np.unravel_index(int(where.argmax()), where.shape)[:AXES]
        return self.invocation(int(np.ravel_multi_index(place, self.shape)))


_ALL = uniform(True, bool)


class Mask:
    """The lanes that execute something. It remembers how it relates to other masks, which variables keep asking."""

    __slots__ = ("_covered", "_serial", "array", "full")
    _serials = itertools.count()

    def __init__(self, array: Array) -> None:
        self.full = bool(array.all())
        self.array = _ALL if self.full else array
        self._serial = next(self._serials)
        self._covered: dict[int, bool] = {}

    def covers(self, other: "Mask") -> bool:
        if self.full or self is other:
            return True
        if self._serial not in other._covered:
            if len(other._covered) > 256:
                other._covered.clear()
            other._covered[self._serial] = not other.full and not (other.array & ~self.array).any()
        return other._covered[self._serial]

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.array | other.array)

    def any(self, where: Array) -> bool:
        """Whether `where` holds for an active lane."""
        if where.size == 1:
            return bool(where.item()) and (self.full or bool(self.array.any()))
        return bool(where.any()) and (self.full or bool(self.within(where).any()))

    def within(self, where: Array) -> Array:
        return np.logical_and(where, padded(self.array, where.ndim))

    def pick(self, array: Array) -> Array:
        """The values of the active lanes, in one dimension and with fewer repeats than there are lanes."""
        if self.full or array.size == 1:
            return array.reshape(-1)
        array, active = np.broadcast_arrays(array, self.array)
        return np.asarray(array[active])


def is_all(where: Array) -> bool:
    """`where.all()`, which takes microseconds even for one element."""
    return bool(where.item() if where.size == 1 else where.all())


def compact(array: Array, axes: Iterable[int]) -> Array:
    """The array, cut to length 1 on those of the axes along which it is constant."""
    for axis in axes:
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


EVERY_LANE = Mask(uniform(True, bool))


def group_blocks(groups: Triple, base: Triple, most: int, period: int) -> Iterator[tuple[Array, Array, Array]]:
    """Boxes of at most `most` workgroups. In a box, what depends on one coordinate is computed once for it.

    X is folded into rows of `period`, which take the place of Z's axis.
    """
    if period < groups[0]:
        for layer in range(base[2], base[2] + groups[2]):
            for column, y_ids, row in group_blocks(
                (period, groups[1], groups[0] // period), (*base[:2], 0), most, period
            ):
                yield column + row * period, y_ids, uniform(layer, np.int64)
        return
    extent = list(groups)
    while math.prod(extent) > most:
        # Workgroups that differ in Z rarely share data, and a square shares the most.
        axis = 2 if extent[2] > 1 else int(extent[1] >= extent[0])
        extent[axis] = -(-extent[axis] // 2)

    def ids(axis: int, start: int) -> Array:
        shape = [1] * AXES
        shape[2 - axis] = -1
        return (base[axis] + np.arange(start, min(start + extent[axis], groups[axis]))).reshape(shape)

    for z in range(0, groups[2], extent[2]):
        for y in range(0, groups[1], extent[1]):
            for x in range(0, groups[0], extent[0]):
                yield ids(0, x), ids(1, y), ids(2, z)


def group_lists(groups: Sequence[Triple], most: int) -> Iterator[tuple[Array, Array, Array]]:
    for start in range(0, len(groups), most):
        x, y, z = np.array(groups[start : start + most]).T.reshape(3, 1, 1, -1, 1, 1)
        yield x, y, z
