"""Maps a buffer's elements to the rows and columns of a matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.lazy_dataclass import dataclass


@dataclass(frozen=True, slots=True)
class Grid:
    """All in elements. A batch of matrices counts as one tall matrix, and a buffer that holds none as one row."""

    rows: int
    columns: int
    stride: int
    """From one row to the next, or from one column to the next if `column_major`."""
    offset: int = 0
    tile: tuple[int, int] | None = None
    """The rows and columns that one matrix store writes, or else one workgroup."""
    column_major: bool = False

    def of(self, flat: NDArray[Any]) -> NDArray[Any]:
        """The matrix within a buffer's elements, as [row, column]. What lies past the buffer's end is zero."""
        lines, length = (self.columns, self.rows) if self.column_major else (self.rows, self.columns)
        part = flat[self.offset : self.offset + lines * self.stride]
        if part.size < lines * self.stride:
            part = np.concatenate([part, np.zeros(lines * self.stride - part.size, flat.dtype)])
        matrix = part.reshape(lines, self.stride)[:, :length]
        return matrix.T if self.column_major else matrix

    def index(self, row: Any, column: Any) -> Any:
        line, along = (column, row) if self.column_major else (row, column)
        return self.offset + line * self.stride + along

    def position(self, index: Any) -> tuple[Any, Any]:
        line, along = divmod(index - self.offset, self.stride)
        return (along, line) if self.column_major else (line, along)

    def holds(self, row: Any, column: Any) -> Any:
        return (row >= 0) & (row < self.rows) & (column >= 0) & (column < self.columns)
