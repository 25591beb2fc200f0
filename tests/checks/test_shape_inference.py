"""The shape of a buffer's matrix, where the trace does not state it."""

from dataclasses import replace

import numpy as np

from checks.cases import A_GPU, checked, counting, dispatch, zeros
from support import gemm
from tracetool.trace.data import InMemory
from tracetool.verdict.grid import Grid
from tracetool.verdict.shape_inference import grid_of
from tracetool.verdict.views import views_of


def grid(work, memory=1):
    return grid_of(work, views_of(work, memory)[0])


def test_a_wrong_tile_is_named():
    work = gemm(40, 56, 8)
    values = work.array(2).copy()
    values[16:24, 40:48] *= -1
    shapeless = tuple(replace(each, shape=None) for each in work.buffers)
    for buffers in (work.buffers, shapeless):
        [found] = checked(replace(work, buffers=buffers).with_recording({2: InMemory(values)}, A_GPU)).patterns
        assert found.grid == Grid(40, 56, 56, tile=(8, 8))
        assert found.pattern.sentence == "one 8×8 tile, at rows 16-23, columns 40-47; the wrong sign"


def test_column_major_with_padding_in_a_larger_buffer():
    body = "coopMatStore(MAT_C(float, 8)(1), b, 12 + gl_WorkGroupID.x * 8, 28, COLUMNS);"
    assert grid(dispatch(body, zeros(1), zeros(1000), groups=3)) == Grid(24, 8, 28, 12, (8, 8), column_major=True)


def test_from_plain_stores():
    body = "b[L / 4 * 20 + gl_WorkGroupID.x * 4 + L % 4] = 1;"
    assert grid(dispatch(body, zeros(1), zeros(200), lanes=24, groups=5)) == Grid(6, 20, 20, tile=(6, 4))


def test_no_matrix():
    work = dispatch("b[I] = a[I];", counting(64), zeros(64), groups=8)
    assert grid(work) == Grid(1, 64, 64)
    values = np.where(np.arange(64) < 60, counting(64), np.float32(0))
    [found] = checked(work.with_recording({1: InMemory(values)}, A_GPU)).patterns
    assert (found.pattern.place, found.pattern.values) == ("edge", "never-written")
