"""The places in a dispatch's inputs that hold device addresses. There can be one for each pixel, so they are arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetool.lazy_dataclass import dataclass

Positions = NDArray[np.int64]
Rows = NDArray[Any]
"""Of the type ROW."""

ROW = np.dtype([("low", np.int64), ("high", np.int64), ("address", np.uint64), ("memory", np.int64)])
"""A `Slot`. Each word is a key: its holder's index times HOLDER_STEP, plus its offset."""
HOLDER_STEP = 1 << 40
NO_ROWS: Rows = np.zeros(0, ROW)


class Holder(NamedTuple):
    """An input of a dispatch that can hold a pointer."""

    space: Literal["push constants", "specialization", "memory", "literal"]
    number: int = 0
    """The constant's id, the memory's index, or the literal's value."""

    def __str__(self) -> str:
        names = {"specialization": f"specialization constant {self.number}", "memory": f"memory {self.number}"}
        return names.get(self.space, "the shader's code" if self.space == "literal" else "the push constants")


class Word(NamedTuple):
    holder: Holder
    offset: int

    def __str__(self) -> str:
        return f"byte {self.offset} of {self.holder}"


@dataclass(frozen=True, slots=True)
class Slot:
    """A 64-bit pointer. Its two words are neighbours, unless the shader joins them itself."""

    low: Word
    high: Word
    address: int
    memory: int
    """The index of the memory that it points into, or just past."""


@dataclass(frozen=True, eq=False)
class Slots:
    holders: Sequence[Holder]
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Slot]:
        for low, high, address, memory in self.rows.tolist():
            yield Slot(self.word(low), self.word(high), address, memory)

    def word(self, key: int) -> Word:
        return Word(self.holders[key // HOLDER_STEP], key % HOLDER_STEP)

    @property
    def memories(self) -> list[int]:
        """The memories that the slots point into."""
        return list(np.unique(self.rows["memory"]).tolist())

    @property
    def words(self) -> dict[Holder, Positions]:
        """The offsets of the low and the high words."""
        keys = np.concatenate([self.rows["low"], self.rows["high"]])
        return {holder: keys[chosen] % HOLDER_STEP for holder, chosen in self.by_holder(keys)}

    def by_holder(self, keys: Positions) -> Iterator[tuple[Holder, Positions]]:
        """Each holder of these words, with the indexes of its own."""
        return ((self.holders[index], chosen) for index, chosen in grouped(keys // HOLDER_STEP))


def grouped(numbers: Positions) -> Iterator[tuple[int, Positions]]:
    """Each distinct number, with the indexes at which it stands."""
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def union(*parts: Rows) -> Rows:
    """All rows, in the order of their low words. Of several with the same one, the first stays."""
    rows = np.concatenate([NO_ROWS, *parts])
    return np.take(rows, np.unique(rows["low"], return_index=True)[1])


def among(rows: Rows, others: Rows) -> NDArray[np.bool_]:
    return np.isin(rows["low"], others["low"])
