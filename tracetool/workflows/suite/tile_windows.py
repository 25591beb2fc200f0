"""Loads and stores of tiles within a larger matrix, against NumPy's slices of it."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Literal

import numpy as np

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflection_model import MatrixType
from tracetool.spirv.types import align
from tracetool.trace.model import Dispatch
from tracetool.workflows.suite.case import CaseData, Random, SuiteCase, matrix_case, source
from tracetool.workflows.suite.expected import Array, Expected
from tracetool.workflows.suite.inputs import Shape, ordinary_values

Place = Literal["buffer", "words", "shared", "pointer"]
"""Where the larger matrix lies, and how it is addressed. windows.comp explains each."""

_PLACES = {"buffer": 0, "words": 1, "shared": 2, "pointer": 0}
_ADDRESSES = {1: 0x1_0000_0000, 4: 0x2_0000_0000}
"""The device addresses of the larger matrices, by binding. A device relocates them."""


@dataclass(frozen=True)
class Window:
    """A rectangle of whole tiles in a larger matrix."""

    row: int
    column: int
    height: int
    width: int
    stride: int

    def __str__(self) -> str:
        return f"[{self.row}:{self.row + self.height}, {self.column}:{self.column + self.width}], stride {self.stride}"

    def lines(self, column_major: bool) -> int:
        """How many rows, or columns, the larger matrix needs to hold the window."""
        return self.column + self.width if column_major else self.row + self.height

    def of(self, flat: Array, column_major: bool) -> Array:
        whole = flat[: self.lines(column_major) * self.stride].reshape(-1, self.stride)
        whole = whole.T if column_major else whole
        return whole[self.row : self.row + self.height, self.column : self.column + self.width]


def alignment(matrix: MatrixType, column_major: bool) -> int:
    """The alignment of a tile's start and stride in elements: 16 bytes, or a shorter row or column (VUID 08986)."""
    return min(16 // matrix.type.size, matrix.rows if column_major else matrix.columns)


def window_case(
    topic: str,
    matrix: MatrixType,
    lanes: int,
    place: Place,
    windows: Callable[[Random], Sequence[Window]],
    *,
    column_major: bool = False,
    subgroups: int = 1,
    values: Callable[[Random, ElementType, Shape], Array] = ordinary_values,
) -> SuiteCase:
    type = matrix.type

    def make_data(matrix: MatrixType, rng: Random) -> CaseData:
        chosen = windows(rng)
        size = align(max((each.lines(column_major) + 1) * each.stride for each in chosen), 16)
        whole = values(rng, type, size)
        dense = values(rng, type, (max(each.height for each in chosen), max(each.width for each in chosen)))
        starts = (
            ordinary_values(rng, type, (len(chosen), *dense.shape)),
            ordinary_values(rng, type, (len(chosen), size)),
        )
        loaded, stored = (start.copy() for start in starts)
        for index, window in enumerate(chosen):
            loaded[index, : window.height, : window.width] = window.of(whole, column_major)
            window.of(stored[index], column_major)[:] = dense[: window.height, : window.width]
        buffers: list[Array | Expected] = [
            np.array([astuple(window) for window in chosen], np.uint32),
            whole,
            dense,
            Expected(loaded, tuple(f"load of {window}" for window in chosen), before=starts[0]),
            Expected(stored, tuple(f"store to {window}" for window in chosen), before=starts[1]),
        ]
        constants = {0: lanes * subgroups, 3: int(column_major), 4: _PLACES[place], 5: size, 6: max(4 // type.size, 1)}
        made = CaseData(buffers, constants, (len(chosen), 1, 1), [dense.shape[1], dense.size])
        return replace(made, finish=_with_pointers) if place == "pointer" else made

    pointers = {"POINTERS": True, "SIZE": type.size, "ALIGNMENT": type.size} if place == "pointer" else {}
    case = matrix_case(topic, matrix, lanes, source("windows.comp", T=type, **pointers), make_data)
    return replace(case, variant=f"{case.variant}-{'column' if column_major else 'row'}-major")


def _with_pointers(dispatch: Dispatch) -> Dispatch:
    memories = tuple(replace(memory, address=_ADDRESSES.get(n)) for n, memory in enumerate(dispatch.memories))
    pointers = np.array([*_ADDRESSES.values()], np.uint64).tobytes()
    return replace(dispatch, memories=memories, push_constants=dispatch.push_constants + pointers)


def offset_windows(matrix: MatrixType, column_major: bool, rng: Random) -> list[Window]:
    """One tile at the start, the ends and odd places of a matrix, whose stride is tight or padded."""
    step = alignment(matrix, column_major)
    length = matrix.rows if column_major else matrix.columns
    windows = []
    for stride in (2 * length, 2 * length + step, 2 * length + 3 * step):
        for line, along in [(0, 0), (1, step), (int(rng.integers(2, 8)), stride - length), (8, length)]:
            row, column = (along, line) if column_major else (line, along)
            windows.append(Window(row, column, matrix.rows, matrix.columns, stride))
    return windows
