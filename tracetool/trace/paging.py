"""A list of dispatches that is too long to keep as objects. It is kept compressed, and unpacked a page at a time."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar, overload

import zstandard

from tracetool.trace import limits
from tracetool.trace.faults import SchemaError

S = TypeVar("S")
T = TypeVar("T")

LONG = 16384
"""A shorter list is not packed, which is quicker."""
PAGE = 128
_KEPT_PAGES = 8  # More than a device reads ahead.


class Spool:
    """Dispatches as YAML gave them. The pickles are made here, and never leave the process."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._packed: list[bytes] = []
        self._rest: list[Any] = []
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._packed) * PAGE + len(self._rest)

    def append(self, item: Any) -> None:
        self._rest.append(item)
        if len(self) > limits.DISPATCHES:
            raise SchemaError(["dispatches"], f"there are too many dispatches; the limit is {limits.DISPATCHES:,}")
        if len(self._rest) >= (PAGE if self._packed else LONG):
            pages = (self._rest[start : start + PAGE] for start in range(0, len(self._rest), PAGE))
            self._packed += [zstandard.compress(pickle.dumps(page), 1) for page in pages]
            self._rest = []

    def page(self, start: int) -> list[Any]:
        """The items from `start`, which is a multiple of PAGE."""
        if start // PAGE < len(self._packed):
            return list(pickle.loads(zstandard.decompress(self._packed[start // PAGE])))
        start -= len(self._packed) * PAGE
        return self._rest[start : start + PAGE]


def paged(length: int, page: Callable[[int], Sequence[T]]) -> Sequence[T]:
    """`page` makes the items from a multiple of PAGE on: now for a short list, and whenever needed for a long one."""
    items = _Paged(length, page)
    return tuple(items) if length < LONG else items


def mapped(make: Callable[[int, S], T], sources: Sequence[S]) -> Sequence[T]:
    """`make` of each index and source. It is tried on all of them now, so that a fault shows before any work starts."""
    items = paged(len(sources), lambda start: [make(*each) for each in enumerate(sources[start : start + PAGE], start)])
    for _ in items:
        pass
    return items


class _Paged(Sequence[T]):
    def __init__(self, length: int, page: Callable[[int], Sequence[T]]) -> None:
        self._indices = range(length)
        self._page = lru_cache(_KEPT_PAGES)(page)

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[T, ...]: ...
    def __getitem__(self, index: int | slice) -> T | tuple[T, ...]:
        if isinstance(index, slice):
            return tuple(self[each] for each in self._indices[index])
        index = self._indices[index]
        return self._page(index - index % PAGE)[index % PAGE]

    def __iter__(self) -> Iterator[T]:
        for start in self._indices[::PAGE]:
            yield from self._page(start)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)
