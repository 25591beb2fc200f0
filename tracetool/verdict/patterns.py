"""Finds patterns in the positions and values of a matrix's wrong elements."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.grid import Grid
from tracetool.verdict.quantiles import median
from tracetool.verdict.sketch import count_by_cell
from tracetool.verdict.views import as_numbers

Mask = NDArray[np.bool_]
Place = Literal[
    "element", "tile", "tiles", "edge", "every-nth-row", "every-nth-column", "rows", "columns", "block", "everywhere",
    "outside", "scattered",
]  # fmt: skip
Values = Literal["never-written", "sign", "transposed", "swapped", "factor", "offset", "constant"]

_SAMPLE = 1 << 16
"""Arithmetic explanations are tried on this many wrong elements, evenly spread."""
_DENSE = 0.5
"""The share of a region that is wrong if the region is. Small whole numbers are often right by chance."""
_RESIDUE = 0.02
"""The share of the typical error that an explanation may leave to rounding."""
_ENOUGH = 4
"""Fewer elements have a factor or an offset in common by chance."""


@dataclass(frozen=True, slots=True)
class Pattern:
    sentence: str
    place: Place
    values: Values | None
    count: int
    rows: tuple[int, int] | None
    columns: tuple[int, int] | None
    """The first and the last that has a wrong element. None if all of those lie outside the matrix."""
    number: float | None = None
    """The factor or the offset."""


def find_pattern(
    grid: Grid, type: ElementType, expected: NDArray[Any], actual: NDArray[Any], before: NDArray[Any], wrong: Mask
) -> Pattern:
    """The arrays are flat, and hold bits. `wrong` marks at least one element."""
    count = int(np.count_nonzero(wrong))
    inside = grid.of(wrong)
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    values, held, number = _values(grid, type, expected, actual, before, wrong)
    place: Place = "outside"
    where = f"outside the {grid.rows}×{grid.columns} matrix"
    if not rows.size:
        return Pattern(f"{where}; {held}" if held else where, place, values, count, None, None, number)
    beyond = count - int(np.count_nonzero(inside))
    place, text = next(_places(grid, inside, rows, columns))
    text = f"{text}, and {beyond:,} {where}" if beyond else text
    sentence = f"{text}; {held}" if held else text
    spans = (int(rows[0]), int(rows[-1])), (int(columns[0]), int(columns[-1]))
    return Pattern(sentence, place, values, count, *spans, number)


def _places(grid: Grid, wrong: Mask, rows: NDArray[Any], columns: NDArray[Any]) -> Iterator[tuple[Place, str]]:
    """The descriptions that fit, the most telling first."""
    count = int(np.count_nonzero(wrong))
    is_flat = grid.rows == 1
    box = _span("element", columns) if is_flat else f"{_span('row', rows)}, {_span('column', columns)}"
    if count == 1:
        yield "element", f"one element, at index {columns[0]}" if is_flat else f"one element, at {box}"
    if count > _DENSE * wrong.size and (rows.size, columns.size) == wrong.shape:
        yield "everywhere", "every element" if count == wrong.size else f"nearly everywhere ({_share(count, wrong)})"
    tiles = _wrong_tiles(grid, wrong)
    if grid.tile and len(tiles) == 1:
        yield "tile", f"one {grid.tile[0]}×{grid.tile[1]} tile, at {_tile_span(grid, tiles[0])}"
    height, width = grid.tile or (0, 0)
    if not is_flat and count > _DENSE * rows.size * grid.columns:
        yield from _lines("row", rows, grid.rows, height)
    if count > _DENSE * columns.size * grid.rows:
        yield from _lines("element" if is_flat else "column", columns, grid.columns, width)
    if grid.tile:
        yield from _two_edges(grid, wrong, grid.tile)
    if grid.tile and tiles:
        yield "tiles", f"{len(tiles):,} tiles of {height}×{width}, the first at {_tile_span(grid, tiles[0])}"
    if count > _DENSE * (rows[-1] - rows[0] + 1) * (columns[-1] - columns[0] + 1):
        yield "block", f"a block, at {box}"
    if grid.tile and rows[0] // height == rows[-1] // height and columns[0] // width == columns[-1] // width:
        yield "tile", f"part of one {height}×{width} tile, at {box}"
    yield "scattered", f"scattered over {box} ({_share(count, wrong)})"


def _lines(noun: str, lines: NDArray[Any], extent: int, tile: int) -> Iterator[tuple[Place, str]]:
    """The patterns of rows or columns that are wrong along their length."""
    plain: Place = "rows" if noun == "row" else "columns"
    first, last, count = int(lines[0]), int(lines[-1]), lines.size
    if last - first + 1 == count:
        if (first == 0 or last == extent - 1) and count <= (tile or extent // 4) and count < extent:
            end = "first" if first == 0 else "last"
            which = f"{noun}" if count == 1 else f"{count} {noun}s"
            yield "edge", f"an edge: the {end} {which} ({_span(noun, lines)})"
        yield plain, _span(noun, lines)
    starts = lines[np.diff(lines, prepend=-2) > 1]
    step, run = int(starts[-1] - starts[0]) // max(starts.size - 1, 1), count // starts.size
    reaches_both_ends = first < step and last + step >= extent
    if step and np.array_equal(lines, (first + step * np.arange(starts.size)[:, None] + np.arange(run)).ravel()):
        periodic: Place = "every-nth-row" if noun == "row" else "every-nth-column"
        which = f"every {_ordinal(step)} {noun}" if run == 1 else f"{run} of every {step} {noun}s"
        if starts.size > 2 or (reaches_both_ends and tile and step % tile == 0):
            yield periodic, f"{which}, from {noun} {first}" + ("" if reaches_both_ends else f" to {last}")
    if count <= 4:
        yield plain, f"{noun}s {', '.join(map(str, lines[:-1]))} and {last}"


def _two_edges(grid: Grid, wrong: Mask, tile: tuple[int, int]) -> Iterator[tuple[Place, str]]:
    top, left = (grid.rows - 1) // tile[0] * tile[0], (grid.columns - 1) // tile[1] * tile[1]
    if top and left and not wrong[:top, :left].any() and min(wrong[top:].mean(), wrong[:, left:].mean()) > _DENSE:
        yield "edge", f"two edges: from row {top} on, and from column {left} on"


def _wrong_tiles(grid: Grid, wrong: Mask) -> list[tuple[int, int]]:
    """The corners of the tiles that have wrong elements, if each of those is wrong as a whole."""
    if grid.tile is None:
        return []
    tops, lefts = np.arange(0, grid.rows, grid.tile[0]), np.arange(0, grid.columns, grid.tile[1])
    counts = count_by_cell(wrong, grid.tile)
    sizes = np.outer(np.diff(tops, append=grid.rows), np.diff(lefts, append=grid.columns))
    if (counts <= _DENSE * sizes)[counts > 0].any():
        return []
    return [(int(tops[row]), int(lefts[column])) for row, column in np.argwhere(counts)]


def _values(
    grid: Grid, type: ElementType, expected: NDArray[Any], actual: NDArray[Any], before: NDArray[Any], wrong: Mask
) -> tuple[Values | None, str, float | None]:
    places = np.flatnonzero(wrong)
    several = places.size > 1
    if not (wrong & (actual != before)).any():
        return "never-written", f"never written: as {'they were' if several else 'it was'} before the dispatch", None
    is_constant = several and not (wrong & (actual != actual[places[0]])).any()
    places = places[:: -(-places.size // _SAMPLE)]

    def numbers(bits: NDArray[Any]) -> NDArray[Any]:
        return as_numbers(bits, type).astype(np.float64)

    wanted, got = numbers(expected[places]), numbers(actual[places])
    if np.isnan(got).all():
        return "constant", "all NaN" if several else "NaN", None
    with np.errstate(all="ignore"):
        allowed = _RESIDUE * median(np.abs(got - wanted)) if type.kind == "float" else 0
        allowed = allowed if np.isfinite(allowed) else 0

        def residue(predicted: NDArray[Any]) -> float:
            return float(np.abs(got - predicted).max())

        if residue(-wanted) <= allowed:
            return "sign", "the wrong sign", None
        for kind, text, sources in _moves(grid, places):
            if sources.max() < expected.size and residue(numbers(expected[sources])) <= allowed:
                return kind, text, None
        factor, offset = float(got @ wanted / (wanted @ wanted)), median(got - wanted)
        if places.size >= _ENOUGH and got.any():
            scaled = np.rint(factor * wanted) if type.kind != "float" else factor * wanted
            if residue(scaled) <= min(allowed, residue(wanted + offset)):
                digits = 4 + max(0, int(-np.log10(abs(factor - 1) or 1)))
                return "factor", f"a constant factor: {factor:.{digits}g} times the right value", factor
            if residue(wanted + offset) <= allowed:
                return "offset", f"a constant offset: the right value {'+-'[offset < 0]} {abs(offset):.6g}", offset
    return ("constant", f"all {got[0]:.9g}", None) if is_constant else (None, "", None)


def _moves(grid: Grid, places: NDArray[Any]) -> Iterator[tuple[Values, str, NDArray[Any]]]:
    """Ways to put right values in wrong places, each with the place that an element's value would have come from."""
    row, column = grid.position(places)
    if places.size < _ENOUGH or grid.rows == 1 or not grid.holds(row, column).all():
        return
    # The transpose of a matrix that is not square, laid into the matrix's own rows.
    order = row * grid.columns + column
    yield "transposed", "transposed", grid.index(order % grid.rows, order // grid.rows)
    order = column * grid.rows + row
    yield "transposed", "transposed", grid.index(order // grid.columns, order % grid.columns)
    if grid.tile and grid.tile[0] == grid.tile[1]:
        down, across = row % grid.tile[0], column % grid.tile[0]
        yield "transposed", "transposed within the tile", grid.index(row - down + across, column - across + down)
    if _has_two_values(row):
        yield "swapped", "swapped with each other", grid.index(row.min() + row.max() - row, column)
    if _has_two_values(column):
        yield "swapped", "swapped with each other", grid.index(row, column.min() + column.max() - column)


def _has_two_values(numbers: NDArray[Any]) -> bool:
    others = numbers[numbers != numbers[:1]]
    return bool(others.size and (others == others[0]).all())


def _tile_span(grid: Grid, corner: tuple[int, int]) -> str:
    assert grid.tile
    bottom, right = min(corner[0] + grid.tile[0], grid.rows), min(corner[1] + grid.tile[1], grid.columns)
    return f"{_span('row', np.array([corner[0], bottom - 1]))}, {_span('column', np.array([corner[1], right - 1]))}"


def _span(noun: str, lines: NDArray[Any]) -> str:
    return f"{noun} {lines[0]}" if lines[0] == lines[-1] else f"{noun}s {lines[0]}-{lines[-1]}"


def _share(count: int, wrong: Mask) -> str:
    return f"{count:,} of {wrong.size:,}"


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 10 < number % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
