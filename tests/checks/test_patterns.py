import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracetool.elements import BY_NUMPY_NAME
from tracetool.verdict.grid import Grid
from tracetool.verdict.patterns import find_pattern

GRID = Grid(44, 52, 52, tile=(8, 8))
RIGHT = np.random.default_rng(0).normal(size=(44, 52)).astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=(44, 52)).astype(np.float32)


def pattern(actual, expected=RIGHT, grid=GRID, wrong=None):
    type = BY_NUMPY_NAME[expected.dtype.name]
    wanted, got = (np.ascontiguousarray(each).ravel().view(type.raw_dtype) for each in (expected, actual))
    before = np.full_like(expected, 7).ravel().view(type.raw_dtype)
    return find_pattern(grid, type, wanted, got, before, wanted != got if wrong is None else wrong.ravel())


def changed(*regions, to=NOISE, base=RIGHT):
    actual = base.copy()
    for region in regions:
        actual[region] = np.broadcast_to(to, base.shape)[region]
    return actual


@pytest.mark.parametrize(
    ("regions", "place", "sentence"),
    [
        ([np.s_[3, 5]], "element", "one element, at row 3, column 5"),
        ([np.s_[16:24, 40:48]], "tile", "one 8×8 tile, at rows 16-23, columns 40-47"),
        ([np.s_[40:, 48:]], "tile", "one 8×8 tile, at rows 40-43, columns 48-51"),
        ([np.s_[8:16, :8], np.s_[24:32, 8:16]], "tiles", "2 tiles of 8×8, the first at rows 8-15, columns 0-7"),
        ([np.s_[40:]], "edge", "an edge: the last 4 rows (rows 40-43)"),
        ([np.s_[:, 0]], "edge", "an edge: the first column (column 0)"),
        ([np.s_[40:], np.s_[:, 48:]], "edge", "two edges: from row 40 on, and from column 48 on"),
        ([np.s_[3::8]], "every-nth-row", "every 8th row, from row 3"),
        ([np.s_[:, 1::2]], "every-nth-column", "every 2nd column, from column 1"),
        ([np.s_[:, 2::4], np.s_[:, 3::4]], "every-nth-column", "2 of every 4 columns, from column 2"),
        ([np.s_[10:30]], "rows", "rows 10-29"),
        ([np.s_[[2, 9, 30]]], "rows", "rows 2, 9 and 30"),
        ([np.s_[5:11, 6:20]], "block", "a block, at rows 5-10, columns 6-19"),
        ([np.s_[8, 9], np.s_[13, 14]], "tile", "part of one 8×8 tile, at rows 8-13, columns 9-14"),
        ([np.s_[:]], "everywhere", "every element"),
        ([np.s_[1, 2], np.s_[30, 40]], "scattered", "scattered over rows 1-30, columns 2-40 (2 of 2,288)"),
    ],
)
def test_places(regions, place, sentence):
    found = pattern(changed(*regions))
    assert (found.place, found.values, found.sentence) == (place, None, sentence)


@pytest.mark.parametrize(
    ("to", "values", "words"),
    [
        (7, "never-written", "never written"),
        (-RIGHT, "sign", "the wrong sign"),
        (RIGHT * 0.5, "factor", "0.5 times"),
        (RIGHT * 3 + NOISE * 1e-4, "factor", "3 times"),
        (RIGHT - 2, "offset", "the right value - 2"),
        (0, "constant", "all 0"),
        (np.nan, "constant", "all NaN"),
        (np.inf, "constant", "all inf"),
    ],
)
def test_values(to, values, words):
    found = pattern(changed(np.s_[16:24, 40:48], to=to))
    assert (found.place, found.values) == ("tile", values)
    assert words in found.sentence


def test_transposes_and_swaps():
    assert pattern(RIGHT.T).values == "transposed"
    actual = RIGHT.copy()
    actual[8:16, 16:24] = RIGHT[8:16, 16:24].T
    assert pattern(actual).sentence == "one 8×8 tile, at rows 8-15, columns 16-23; transposed within the tile"
    actual = RIGHT.copy()
    actual[[4, 21]] = RIGHT[[21, 4]]
    assert pattern(actual).sentence == "rows 4 and 21; swapped with each other"


def test_whole_numbers_that_are_right_by_chance():
    right = np.random.default_rng(2).integers(-3, 4, RIGHT.shape).astype(np.int32)
    found = pattern(changed(np.s_[8:16, :8], to=right * 2, base=right), right)
    assert (found.place, found.values, found.number) == ("tile", "factor", 2)


def test_padding_and_column_major():
    grid = Grid(16, 24, 20, offset=5, tile=(8, 8), column_major=True)
    right = RIGHT.ravel()[: 5 + 23 * 20 + 16]
    actual = right.copy()
    for column in range(16, 24):
        actual[5 + column * 20 + 8 :][:8] = 0
    assert pattern(actual, right, grid).sentence == "one 8×8 tile, at rows 8-15, columns 16-23; all 0"
    assert pattern(changed(np.s_[22], to=1, base=right), right, grid).sentence == "outside the 16×24 matrix"


@settings(max_examples=60)
@given(st.integers(1, 20), st.integers(1, 20), st.floats(0.01, 1), st.integers(0, 99), st.booleans())
def test_noise_has_a_place_and_no_explanation(rows, columns, share, seed, tiled):
    wrong = np.random.default_rng(seed).random((rows, columns)) < share
    wrong[-1, -1] = True
    right = RIGHT[:rows, :columns].copy()
    actual = np.where(wrong, NOISE[:rows, :columns], right)
    found = pattern(actual, right, Grid(rows, columns, columns, tile=(4, 4) if tiled else None))
    assert found.values is None and found.count == wrong.sum()
    assert found.rows == (np.argwhere(wrong)[:, 0].min(), rows - 1)
