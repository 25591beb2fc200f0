"""Element-wise operations, conversions and multiply-adds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.interface import MatrixType
from tracetool.workflows.suite import matrix2
from tracetool.workflows.suite.case import Case, Random, Setup, kind_name, shape_name, source, tile_constants
from tracetool.workflows.suite.conversions import conversion_case
from tracetool.workflows.suite.expected import Array, Expected, narrow, rounded, wide
from tracetool.workflows.suite.products import product_case, random_operands
from tracetool.workflows.suite.target import SMALL_FLOATS, Target
from tracetool.workflows.suite.values import divisors, edges, ordinary

_DIVISION_ULPS = 2.5
_CHAIN_INVOCATIONS = 1024
_F16, _F32, _S32 = (ELEMENT_TYPES[name] for name in ("f16", "f32", "s32"))


def cases(target: Target) -> Iterator[Case]:
    lanes = target.lanes
    matrices = [matrix for matrix in target.matrices if matrix.type not in SMALL_FLOATS]
    for matrix in matrices:
        shader, setup = source("elementwise.comp", T=matrix.type), partial(_elementwise, matrix, lanes)
        yield Case(f"elementwise-{matrix.type}", shape_name(matrix), shader, lanes, setup)
    for matrix in matrices:
        if others := [type for type in target.types_like(matrix) if type not in (matrix.type, *SMALL_FLOATS)]:
            yield conversion_case(f"convert-{matrix.type}", matrix, others, lanes)
    for matrix in matrices:
        is_integer = matrix.type.name in ("s32", "u32") and {_F32, _S32} <= {*target.types_like(matrix)}
        if matrix.use == "accumulator" and (is_integer or matrix.type == _F16):
            shader = source("chain.comp", T=matrix.type, INTEGER=is_integer)
            yield Case(f"chain-{matrix.type}", shape_name(matrix), shader, lanes, partial(_chain, matrix, lanes))
    for product in target.products:
        if not {product.a, product.b} & {*SMALL_FLOATS}:
            yield product_case(f"multiply-add-{kind_name(product)}", product, lanes, partial(random_operands, product))
    for step in target.flexible:
        product = replace(step, m=2 * step.m, k=2 * step.k)
        topic = f"{'workgroup' if step.scope == 'workgroup' else 'flexible'}-multiply-add-{kind_name(product)}"
        yield product_case(topic, product, lanes, partial(random_operands, product))
    yield from matrix2.cases(target)


def _elementwise(matrix: MatrixType, lanes: int, rng: Random) -> Setup:
    type = matrix.type
    operands = ordinary(rng, type, (2, matrix.rows, matrix.columns))
    if type.kind == "float":
        x, y = wide(operands)
        quotient = x / y
    else:
        x, y = operands
        x.flat[1:7] = edges(type)[: x.size - 1]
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
    ulps = np.array([_DIVISION_ULPS * (label == "divide") for label in results])[:, None, None]
    expected = rounded(np.stack([*results.values()]), type, (*results,), ulps=ulps)
    return Setup(tile_constants(matrix, lanes), [operands, expected])


def _chain(matrix: MatrixType, lanes: int, rng: Random) -> Setup:
    """The first tile is all -2 as s32, 3 as u32 and 1 as f16. The others vary."""
    type, shape = matrix.type, (_CHAIN_INVOCATIONS // lanes, matrix.rows, matrix.columns)
    signed = rng.integers(-9, 0, shape, np.int32)
    x = rng.integers(10, 30, shape) * (-1 if type.kind == "signed" else 1)
    signed[0], x[0] = -2, {"signed": -2, "unsigned": 3, "float": 1}[type.kind]
    if type.kind == "float":
        expected = _float_chain(wide(x))
    else:
        first = x + signed
        steps = np.stack([first, 2 * first, 4 * first**2, np.ones_like(first)])
        expected = rounded(steps, type, ("subtract a converted tile", "add", "multiply", "divide"))
    width = max(32, lanes)
    constants = tile_constants(matrix, width) | {3: _CHAIN_INVOCATIONS // width}
    return Setup(constants, [signed, narrow(x, type), expected])


def _float_chain(x: Array) -> Expected:
    """Only the division is inexact. The subtraction after it keeps its error."""
    steps = np.stack([2 * x, 2 * x**2, 2 * x, x])
    ulps = np.array([0, 0, _DIVISION_ULPS, 2 * _DIVISION_ULPS])[:, None, None, None]
    return rounded(steps, _F16, ("add", "multiply", "divide", "subtract"), ulps=ulps)
