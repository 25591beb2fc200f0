"""A sequence whose items are made when they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

T = TypeVar("T")


class LazySequence(Sequence[T]):
    def __init__(self, length: int, item: Callable[[int], T]) -> None:
        self._indices = range(length)
        self._item = item

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[T, ...]: ...
    def __getitem__(self, index: int | slice) -> T | tuple[T, ...]:
        if isinstance(index, slice):
            return tuple(map(self._item, self._indices[index]))
        return self._item(self._indices[index])

    def __iter__(self) -> Iterator[T]:
        return map(self._item, self._indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)
