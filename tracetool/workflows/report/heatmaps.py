"""Reduces a matrix's values and errors to heat maps of few cells, so that a page stays quick at any size."""

import base64
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.comparison import ViewComparison
from tracetool.verdict.grid import Grid
from tracetool.verdict.sketch import cell_side, count_by_cell
from tracetool.verdict.views import as_numbers

_MOST_CELLS = 128
_CLOSE_UP = 32


@dataclass(frozen=True)
class HeatMap:
    """Each cell shows the worst of the elements that it covers. Arrays are base64, little-endian, row by row."""

    caption: str
    origin: tuple[int, int]
    size: tuple[int, int]
    """In elements, as `origin` is."""
    cell: tuple[int, int]
    tile: tuple[int, int] | None
    is_flat: bool
    """The buffer holds no known matrix, and is folded into rows only to be seen."""
    digits: int
    places: str
    """u32: the row, the column and the index of each cell's element."""
    wrong: str
    """u32: how many of its elements are wrong."""
    error: str
    """f32, in units of the bound. Negative where the element cannot be judged."""
    expected: str | None
    actual: str | None
    """f64. None where the values are private."""
    values: int
    """How many elements' values it shows."""


def heat_maps(compared: ViewComparison, grid: Grid, *, with_values: bool) -> list[HeatMap]:
    """The whole matrix and, if a cell of that covers several elements, the first wrong ones at full size."""
    is_flat = grid.rows == 1 or not grid.of(compared.wrong).any()
    if is_flat:
        count = compared.view.count
        width = min(1 << math.ceil(math.log2(count) / 2), count)
        grid = Grid(-(-count // width), width, width)
    matrices = _Matrices(compared, grid, is_flat, with_values)
    whole = matrices.heat_map("The whole buffer" if is_flat else "The whole matrix", (0, 0), (grid.rows, grid.columns))
    if max(grid.rows, grid.columns) <= 2 * _CLOSE_UP:
        return [whole]
    row = int(matrices.wrong.any(axis=1).argmax())
    first = row, int(matrices.wrong[row].argmax())
    spans = map(_window, first, (grid.rows, grid.columns), grid.tile or (8, 8))
    origin, size = zip(*spans, strict=True)
    return [whole, matrices.heat_map("Around the first wrong element", origin, size)]


def _window(at: int, extent: int, tile: int) -> tuple[int, int]:
    """The start and length of whole tiles around `at`."""
    tile = min(tile, _CLOSE_UP)
    length = min(max(_CLOSE_UP, 2 * tile), extent)
    return max(0, min((at // tile - 1) * tile, extent - length)), length


class _Matrices:
    def __init__(self, compared: ViewComparison, grid: Grid, is_flat: bool, with_values: bool) -> None:
        self.compared, self.grid, self.is_flat, self.with_values = compared, grid, is_flat, with_values
        self.wrong, self.undecided, self.error = map(grid.of, (compared.wrong, compared.undecided, compared.error))

    def heat_map(self, caption: str, origin: tuple[int, int], size: tuple[int, int]) -> HeatMap:
        cell = cell_side(size[0], _MOST_CELLS), cell_side(size[1], _MOST_CELLS)
        window = tuple(slice(start, start + length) for start, length in zip(origin, size, strict=True))
        rows, columns = _worst_places(self.error[window], self.wrong[window], cell)
        rows, columns = rows + origin[0], columns + origin[1]
        # The last row of a folded buffer may be short.
        indices = np.minimum(self.grid.index(rows, columns), self.compared.view.count - 1)
        type = self.compared.view.type

        def values(bits: NDArray[Any]) -> str | None:
            return _packed(as_numbers(bits[indices], type), "<f8") if self.with_values else None

        return HeatMap(
            caption,
            origin,
            size,
            cell,
            self.grid.tile,
            self.is_flat,
            digits=type.digits,
            places=_packed(np.stack([rows, columns, indices], axis=-1), "<u4"),
            wrong=_packed(count_by_cell(self.wrong[window], cell), "<u4"),
            error=_packed(np.where(self.undecided[rows, columns], -1, self.error[rows, columns]), "<f4"),
            expected=values(self.compared.expected),
            actual=values(self.compared.actual),
            values=indices.size * self.with_values,
        )


def _worst_places(error: NDArray[Any], wrong: NDArray[Any], cell: tuple[int, int]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each cell, the row and the column of its worst element. A wrong one beats any that is not."""
    height, width = cell
    across = -(-error.shape[1] // width)
    worst = []
    for top in range(0, error.shape[0], height):
        part = np.nan_to_num(error[top : top + height], nan=np.inf)
        band = np.full((height, across * width), -1.0, np.float32)
        band[: len(part), : error.shape[1]] = np.where(
            wrong[top : top + height], np.maximum(part, 2), np.minimum(part, 1)
        )
        worst.append(band.reshape(height, across, width).transpose(1, 0, 2).reshape(across, -1).argmax(axis=1))
    down, along = np.divmod(np.stack(worst), width)
    return down + height * np.arange(len(worst))[:, None], along + width * np.arange(across)


def _packed(array: NDArray[Any], dtype: str) -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()
