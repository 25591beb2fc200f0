"""Reductions, per-element operations and changes of use, from VK_NV_cooperative_matrix2."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.spirv.interface import MatrixType
from tracetool.workflows.suite.case import SCOPES, Case, Random, Setup, shape_name, source, tile_constants
from tracetool.workflows.suite.expected import Array, narrow, rounded
from tracetool.workflows.suite.target import WORKGROUP_INVOCATIONS, Target

Results = Callable[[Array, Array], dict[str, Array]]

_F16, _F32 = ELEMENT_TYPES["f16"], ELEMENT_TYPES["f32"]


def cases(target: Target) -> Iterator[Case]:
    for type in (_F16, _F32):
        for matrix in filter(None, [*target.matrices, target.workgroup_matrix(type, 32, 32)]):
            if (matrix.type, matrix.use, matrix.rows) == (type, "accumulator", matrix.columns):
                yield from _square_cases(target, matrix)


def _square_cases(target: Target, matrix: MatrixType) -> Iterator[Case]:
    def case(topic: str, matrix: MatrixType, results: Results, result: ElementType, **defines: bool) -> Case:
        is_wide = matrix.scope == "workgroup"
        shader = source("matrix2.comp", T=matrix.type, RESULT=result, SCOPE=SCOPES[matrix.scope], **defines)
        setup = partial(_setup, matrix, WORKGROUP_INVOCATIONS if is_wide else target.lanes, results, result)
        return Case(f"{topic}-{matrix.type}", shape_name(matrix), shader, None if is_wide else target.lanes, setup)

    type, doubled = matrix.type, replace(matrix, rows=2 * matrix.rows, columns=2 * matrix.columns)
    yield case("reduce", matrix, _reductions, type, REDUCTIONS=True)
    yield case("reduce-2x2", doubled, _pooling, type, POOLING=True)
    yield case("per-element", matrix, _per_element, type, PER_ELEMENT=True)
    yield case("change-use", matrix, partial(_uses, type == _F16), _F16, TRANSPOSE=type == _F16)


def _setup(matrix: MatrixType, invocations: int, results: Results, result: ElementType, rng: Random) -> Setup:
    x, y = rng.integers(-8, 9, (2, matrix.rows, matrix.columns))
    y[-2, 1] = 9
    found = results(x, y)
    expected = rounded(np.stack([*found.values()]), result, (*found,))
    return Setup(tile_constants(matrix, invocations), [narrow(np.stack([x, y]), matrix.type), expected])


def _reductions(x: Array, y: Array) -> dict[str, Array]:
    return {
        "sums of rows": np.broadcast_to(x.sum(axis=1, keepdims=True), x.shape),
        "sums of columns": np.broadcast_to(x.sum(axis=0, keepdims=True), x.shape),
        "maximum of all": np.full_like(y, y.max()),
    }


def _pooling(x: Array, _: Array) -> dict[str, Array]:
    return {"sums of 2×2": x.reshape(len(x) // 2, 2, -1, 2).sum(axis=(1, 3))}


def _per_element(x: Array, y: Array) -> dict[str, Array]:
    row, column = np.indices(x.shape)
    return {"row and column": x + row - 2 * column, "further operands": np.where(row > column, 3 * x, y)}


def _uses(transposes: bool, x: Array, y: Array) -> dict[str, Array]:
    return {"to A": x, "to B": x} | ({"transpose": y.T} if transposes else {})
