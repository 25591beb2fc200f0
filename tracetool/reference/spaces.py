"""Bytes, with the bounds of what was stored in them."""

import math
from functools import lru_cache

import numpy as np

from tracetool.reference.compiled import runs
from tracetool.reference.lanes import AXES, SUBGROUP, Array, common_shape, spread_to
from tracetool.reference.values import DATA, RAW, UNDEFINED, UNWRITTEN, DType, Planes
from tracetool.trace.data import Bytes, Data, Zeros


class Space:
    """One of a dispatch's memories, or a variable's bytes for a whole batch. Planes come to be when they are needed."""

    def __init__(self, initial: Data, *, unwritten: bool = False) -> None:
        self._initial = initial
        self.size = initial.size
        self.planes: Planes = [None] * 5
        if unwritten:
            self.planes[UNDEFINED] = np.full(self.size, UNWRITTEN, np.uint8)
        self.tallies: dict[str, Array] = {}
        """What atomic operations keep about each location."""

    @property
    def data(self) -> Bytes:
        content = self.planes[DATA]
        if content is None:
            is_zero = isinstance(self._initial, Zeros)
            content = self.planes[DATA] = np.zeros(self.size, np.uint8) if is_zero else self._initial.read()
        return content

    def flattened(self, start: Array | int) -> "tuple[Space, Array | int]":
        """The same bytes, for offsets in any shape, and where a window starts in them."""
        return self, start

    def gather(self, offsets: Array, size: int, count: int) -> Planes:
        """`count` words of `size` bytes from each offset, along a new last axis."""
        planes, length = [self.data, *self.planes[1:]], size * count
        if not runs.is_compiled(offsets.size, length):
            return [
                each if each is None else _runs(each, length)[offsets][..., None].view(RAW[size]) for each in planes
            ]
        found = [each if each is None else np.empty((*offsets.shape, count), RAW[size]) for each in planes]
        sources, targets = ([each for each in side if each is not None] for side in (planes, found))
        runs.gather(sources, offsets, length, targets)
        return found

    def scatter(self, offsets: Array, planes: Planes, active: Array) -> None:
        """The reverse of `gather`, for the active offsets. The data's last axis has its full length."""
        if not self.data.flags.writeable:
            self.planes[DATA] = self.data.copy()
        data = planes[DATA]
        assert data is not None
        count, length = data.shape[-1], data.itemsize * data.shape[-1]
        shape = common_shape((offsets.shape, active.shape, *[each.shape[:-1] for each in planes if each is not None]))
        chosen = ... if active.all() else spread_to(active, shape)
        offsets = spread_to(offsets, shape)[chosen]
        targets, packed = [], []
        for index, words in enumerate(planes):
            if words is not None:
                words = np.ascontiguousarray(spread_to(words, (*shape, count)))
                words = words.view(_run_type(length))[..., 0][chosen]
                if self.planes[index] is None:
                    self.planes[index] = np.zeros(self.size, np.uint8)
            if (target := self.planes[index]) is not None:
                targets.append(target)
                packed.append(words)
        if runs.is_compiled(offsets.size, length):
            runs.scatter(targets, offsets, length, packed)
            return
        for target, words in zip(targets, packed, strict=True):
            _runs(target, length)[offsets] = np.zeros((), _run_type(length)) if words is None else words


class WorkgroupSpace(Space):
    """A variable of each workgroup in a batch. Offsets count from the start of a workgroup's own copy.

    Workgroups share a copy for as long as they write the same, so a tile of a GEMM is held once for its row or column.
    """

    def __init__(self, stride: int, groups: tuple[int, ...], *, unwritten: bool) -> None:
        super().__init__(Zeros(stride), unwritten=unwritten)
        self._stride, self._groups = stride, groups
        self._starts: Array = np.zeros((1,) * (AXES + 1), np.int64)

    def gather(self, offsets: Array, size: int, count: int) -> Planes:
        return super().gather(offsets + self._starts, size, count)

    def scatter(self, offsets: Array, planes: Planes, active: Array) -> None:
        self._spread({each.shape[:SUBGROUP] for each in (offsets, active, *planes) if each is not None})
        super().scatter(offsets + self._starts, planes, active)

    def flattened(self, start: Array | int) -> tuple[Space, Array | int]:
        self._spread({self._groups})
        plain = Space(Zeros(self.size))
        plain.planes, plain.tallies = self.planes, self.tallies
        return plain, self._starts[..., 0] + start

    def _spread(self, shapes: set[tuple[int, ...]]) -> None:
        """Gives workgroups copies of their own along these axes."""
        old = self._starts.shape[:SUBGROUP]
        if (new := tuple(map(max, old, *shapes))) != old:
            self.planes[:] = [
                each if each is None else np.broadcast_to(each.reshape(*old, -1), (*new, self._stride)).flatten()
                for each in (self.data, *self.planes[1:])
            ]
            self.size = math.prod(new) * self._stride
            self._starts = np.arange(0, self.size, self._stride).reshape(*new, 1, 1, 1)


def _runs(content: Bytes, length: int) -> Array:
    """Item N is the `length` bytes from byte N on, so that one index moves a whole vector or row."""
    return np.ndarray((content.size - length + 1,), _run_type(length), content.data, strides=(1,))


@lru_cache(maxsize=256)
def _run_type(length: int) -> DType:
    return RAW.get(length) or np.dtype((np.void, length))
