"""Reductions, per-element operations and changes of use, from VK_NV_cooperative_matrix2."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.spirv.reflection_model import MatrixType
from tracetool.workflows.suite.case import SCOPES, CaseData, Random, SuiteCase, matrix_case, source
from tracetool.workflows.suite.device_profile import DeviceProfile
from tracetool.workflows.suite.expected import Array, cast_to, rounded

Results = Callable[[Array, Array], dict[str, Array]]

_F16, _F32 = ELEMENT_TYPES["f16"], ELEMENT_TYPES["f32"]


def cases(profile: DeviceProfile) -> Iterator[SuiteCase]:
    def case(topic: str, matrix: MatrixType, results: Results, result: ElementType, **defines: bool) -> SuiteCase:
        shader = source("matrix2.comp", T=matrix.type, RESULT=result, SCOPE=SCOPES[matrix.scope], **defines)
        return matrix_case(f"{topic}-{matrix.type}", matrix, profile.lanes, shader, partial(_data, results, result))

    for type in (_F16, _F32):
        for matrix in _square_accumulators(type, [*profile.matrices, profile.workgroup_matrix(type, 32, 32)]):
            doubled = replace(matrix, rows=2 * matrix.rows, columns=2 * matrix.columns)
            yield case("reduce", matrix, _reductions, type, REDUCTIONS=True)
            yield case("reduce-2x2", doubled, _pooling, type, POOLING=True)
            yield case("per-element", matrix, _per_element, type, PER_ELEMENT=True)
            yield case("change-use", matrix, partial(_uses, type == _F16), _F16, TRANSPOSE=type == _F16)
        for matrix in _square_accumulators(type, profile.flexible_matrices):
            yield case("flexible-reduce", matrix, _reductions, type, REDUCTIONS=True)


def _square_accumulators(type: ElementType, matrices: Iterable[MatrixType | None]) -> list[MatrixType]:
    return [
        each for each in matrices if each and (each.type, each.use, each.rows) == (type, "accumulator", each.columns)
    ]


def _data(results: Results, result: ElementType, matrix: MatrixType, rng: Random) -> CaseData:
    x, y = rng.integers(-8, 9, (2, matrix.rows, matrix.columns))
    y[-2, 1] = 9
    found = results(x, y)
    return CaseData([cast_to(np.stack([x, y]), matrix.type), rounded(np.stack([*found.values()]), result, (*found,))])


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
