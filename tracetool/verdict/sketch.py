"""Downsamples the map of a matrix's wrong elements to fit a terminal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.grid import Grid

_MOST_ROWS, _MOST_COLUMNS = 16, 32
_WIDE = 1024


@dataclass(frozen=True, slots=True)
class Sketch:
    rows: int
    columns: int
    cell: tuple[int, int]
    """The rows and columns that one digit stands for."""
    lines: tuple[str, ...]
    """The quarters of each cell that are wrong, rounded up."""


def sketch_of(grid: Grid, wrong: NDArray[np.bool_]) -> Sketch:
    """`wrong` is flat, as a view's elements are."""
    cell = cell_side(grid.rows, _MOST_ROWS), cell_side(grid.columns, _MOST_COLUMNS)
    heights = np.diff(np.arange(0, grid.rows, cell[0]), append=grid.rows)
    widths = np.diff(np.arange(0, grid.columns, cell[1]), append=grid.columns)
    quarters = -(-4 * count_by_cell(grid.of(wrong), cell) // np.outer(heights, widths))
    return Sketch(grid.rows, grid.columns, cell, tuple("".join(map(str, line)) for line in quarters.tolist()))


def cell_side(extent: int, most_cells: int) -> int:
    """A power of two, so that cells and tiles share their borders."""
    return 1 << (-(-extent // most_cells) - 1).bit_length()


def count_by_cell(mask: NDArray[np.bool_], cell: tuple[int, int]) -> NDArray[Any]:
    lefts = np.arange(0, mask.shape[1], cell[1])
    if cell[1] > _WIDE:  # A sum for each column would take eight times the mask's memory.
        tops = range(0, mask.shape[0], cell[0])
        return np.array([[np.count_nonzero(mask[y : y + cell[0], x : x + cell[1]]) for x in lefts] for y in tops])
    bands = (mask[top : top + cell[0]].sum(axis=0) for top in range(0, mask.shape[0], cell[0]))
    return np.stack([np.add.reduceat(band, lefts) for band in bands])
