"""Column slices of an array of 128 rows, and generated slices, with KHR tiles and with tensor layouts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.reflection_model import MatrixType
from tracetool.spirv.types import align
from tracetool.workflows.suite import tensor_layouts
from tracetool.workflows.suite.case import Random, SuiteCase
from tracetool.workflows.suite.device_profile import DeviceProfile
from tracetool.workflows.suite.tensor_layouts import Slice, Tensor, tensor_case
from tracetool.workflows.suite.tile_windows import Window, alignment, window_case

_TYPES = tuple(ELEMENT_TYPES[name] for name in ("f32", "f16", "e5m2"))
_ROWS = _INVOCATIONS = 128
_WIDTHS = (1, 2, 4, 8, 16)
_SPANS = tuple((start, count) for start in range(4) for count in range(1, min(3, 4 - start) + 1))
"""The array is four tiles wide. A slice starts at any of them, and covers up to three."""
_GENERATED = 12


def cases(profile: DeviceProfile) -> Iterator[SuiteCase]:
    lanes, subgroups = profile.lanes, max(_INVOCATIONS // profile.lanes, 1)
    matrices = [matrix for matrix in profile.matrices if matrix.type in _TYPES and matrix.use != "B"]
    if profile.takes_any_shape:
        matrices += [MatrixType(type, 32, width, "accumulator", "subgroup") for type in _TYPES for width in _WIDTHS]
    for matrix in matrices:
        for place in ("shared", "buffer"):
            windows = partial(_column_windows, matrix)
            yield window_case(f"columns-{matrix.type}-{place}", matrix, lanes, place, windows, subgroups=subgroups)
    for matrix in profile.matrices:
        for column_major in (False, True):
            generated, topic = partial(generated_windows, matrix, column_major), f"generated-{matrix.type}"
            yield window_case(topic, matrix, lanes, "buffer", generated, column_major=column_major, subgroups=2)

    for type in _TYPES:
        if tall := profile.workgroup_matrix(type, _ROWS, 3 * max(_WIDTHS)):
            for width in _WIDTHS:
                slices = [Slice(0, start * width, _ROWS, count * width) for start, count in _SPANS]
                case = tensor_case(f"tensor-columns-{type}", tall, lanes, Tensor(_ROWS, 4 * width, 4 * width), slices)
                yield replace(case, variant=f"{case.variant}-width-{width}")
    yield from tensor_layouts.cases(profile)


def _column_windows(matrix: MatrixType, _: Random) -> list[Window]:
    height, width = align(_ROWS, matrix.rows), matrix.columns
    return [Window(0, start * width, height, count * width, 4 * width) for start, count in _SPANS]


def generated_windows(matrix: MatrixType, column_major: bool, rng: Random) -> list[Window]:
    step = alignment(matrix, column_major)
    windows = []
    for down, across, line, along, padding in rng.integers([1, 1, 0, 0, 0], [4, 4, 9, 6, 4], (_GENERATED, 5)).tolist():
        height, width = down * matrix.rows, across * matrix.columns
        row, column = (along * step, line) if column_major else (line, along * step)
        stride = (row + height if column_major else column + width) + padding * step
        windows.append(Window(row, column, height, width, stride))
    return windows
