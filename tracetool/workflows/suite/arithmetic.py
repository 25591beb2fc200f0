"""Element-wise operations, conversions and multiply-adds, and the barriers between them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.reflection_model import MatrixType
from tracetool.workflows.suite import matrix2
from tracetool.workflows.suite.case import CaseData, Random, SuiteCase, matrix_case, source, type_names
from tracetool.workflows.suite.conversions import conversion_case
from tracetool.workflows.suite.device_profile import SMALL_FLOATS, DeviceProfile
from tracetool.workflows.suite.expected import Array, Expected, as_f64, cast_to, rounded
from tracetool.workflows.suite.inputs import divisors, edge_values, ordinary_values
from tracetool.workflows.suite.multiply_add import product_case, random_operands

_DIVISION_ULPS = 2.5
_CHAIN_INVOCATIONS = 1024
_F16, _F32, _S8, _S32 = (ELEMENT_TYPES[name] for name in ("f16", "f32", "s8", "s32"))


def cases(profile: DeviceProfile) -> Iterator[SuiteCase]:
    lanes = profile.lanes
    matrices = [matrix for matrix in profile.matrices if matrix.type not in SMALL_FLOATS]
    for matrix in matrices:
        shader = source("elementwise.comp", T=matrix.type)
        yield matrix_case(f"elementwise-{matrix.type}", matrix, lanes, shader, _elementwise)
    for matrix in matrices:
        if others := [type for type in profile.types_like(matrix) if type not in (matrix.type, *SMALL_FLOATS)]:
            yield conversion_case(f"convert-{matrix.type}", matrix, others, lanes)
    for matrix in matrices:
        is_integer = matrix.type.name in ("s32", "u32") and {_F32, _S32} <= {*profile.types_like(matrix)}
        if matrix.use == "accumulator" and (is_integer or matrix.type == _F16):
            shader = source("chain.comp", T=matrix.type, INTEGER=is_integer)
            yield matrix_case(f"chain-{matrix.type}", matrix, lanes, shader, partial(_chain, lanes))
    for matrix in [each for each in (*profile.flexible_matrices, *matrices) if (each.type, each.use) == (_S8, "A")][:1]:
        yield matrix_case("negate-clamp-s8", matrix, lanes, source("negate_clamp.comp", T=_S8), _negate_clamp)
    if matrices:
        yield SuiteCase("uneven-barriers", "", source("uneven_barriers.comp"), lanes, partial(_uneven_barriers, lanes))
    for product in profile.products:
        if not {product.a, product.b} & {*SMALL_FLOATS}:
            yield product_case(f"multiply-add-{type_names(product)}", product, lanes, partial(random_operands, product))
    for step in profile.flexible:
        product = replace(step, m=2 * step.m, k=2 * step.k)
        topic = f"{'workgroup' if step.scope == 'workgroup' else 'flexible'}-multiply-add-{type_names(product)}"
        yield product_case(topic, product, lanes, partial(random_operands, product))
        if product.scope == "workgroup" and type_names(product) == "f16-f16-f32":
            operands = partial(random_operands, product)
            yield product_case("workgroup-size-built-in", product, lanes, operands, "packed", local_size_id=False)
    yield from matrix2.cases(profile)


def _elementwise(matrix: MatrixType, rng: Random) -> CaseData:
    type = matrix.type
    operands = ordinary_values(rng, type, (2, matrix.rows, matrix.columns))
    if type.kind == "float":
        x, y = as_f64(operands)
        quotient = x / y
    else:
        x, y = operands
        x.flat[1:7] = edge_values(type)[: x.size - 1]
        y[:] = divisors(rng, type, y.shape)
        quotient = (x - np.fmod(x, y)) // y
    results = {
        "add": x + y,
        "subtract": x - y,
        "multiply": x * y,
        "divide": quotient,
        "negate": -x,
        "times scalar": y * x[0, 0],
        "construction": np.full_like(x, x[0, 0]),
        "constant": np.full_like(x, 7),
        "element access": y - x,
        "length": np.ones_like(x),
    }
    ulps = np.array([_DIVISION_ULPS if label == "divide" else 0 for label in results])[:, None, None]
    expected = rounded(np.stack([*results.values()]), type, (*results,), ulps=ulps)
    return CaseData([operands, expected])


def _negate_clamp(matrix: MatrixType, rng: Random) -> CaseData:
    least = np.iinfo(matrix.type.dtype).min
    x = np.maximum(ordinary_values(rng, matrix.type, (2, matrix.rows, matrix.columns)), least + 1)
    x[1].flat[::7] = least
    expected = Expected(np.maximum(-x, 1) + 2, ("ordinary tile", "tile with the least integer"))
    return CaseData([x, expected], groups=(2, 1, 1))


def _uneven_barriers(lanes: int, rng: Random) -> CaseData:
    x, turns = rng.integers(1, 1000, (2, lanes), np.uint32), 7
    expected = Expected(
        np.stack([x[0], np.roll(x[1], -turns)]), ("subgroup without barriers", "subgroup with barriers")
    )
    return CaseData([x, expected], {0: 2 * lanes, 1: turns})


def _chain(lanes: int, matrix: MatrixType, rng: Random) -> CaseData:
    """The first tile is all -2 as s32, 3 as u32 and 1 as f16. The others vary."""
    type, shape = matrix.type, (_CHAIN_INVOCATIONS // lanes, matrix.rows, matrix.columns)
    signed = rng.integers(-9, 0, shape, np.int32)
    x = rng.integers(10, 30, shape) * (-1 if type.kind == "signed" else 1)
    signed[0], x[0] = -2, {"signed": -2, "unsigned": 3, "float": 1}[type.kind]
    if type.kind == "float":
        expected = _float_chain(as_f64(x))
    else:
        first = x + signed
        steps = np.stack([first, 2 * first, 4 * first**2, np.ones_like(first)])
        expected = rounded(steps, type, ("subtract a converted tile", "add", "multiply", "divide"))
    width = max(32, lanes)
    return CaseData([signed, cast_to(x, type), expected], {0: width, 3: _CHAIN_INVOCATIONS // width})


def _float_chain(x: Array) -> Expected:
    """The chain's results in f16. Only the division is inexact. The subtraction after it keeps its error."""
    steps = np.stack([2 * x, 2 * x**2, 2 * x, x])
    ulps = np.array([0, 0, _DIVISION_ULPS, 2 * _DIVISION_ULPS])[:, None, None, None]
    return rounded(steps, _F16, ("add", "multiply", "divide", "subtract"), ulps=ulps)
