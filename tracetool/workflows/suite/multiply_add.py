"""Whole matrix products, tile by tile. Their inputs make every sum exact in any order."""

from collections.abc import Callable
from math import isqrt
from typing import Literal, get_args

import numpy as np

from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.reflection_model import MatrixProduct
from tracetool.workflows.suite.case import SCOPES, CaseData, Random, ShaderSource, SuiteCase, source
from tracetool.workflows.suite.device_profile import WORKGROUP_INVOCATIONS
from tracetool.workflows.suite.expected import Array, Expected, as_f64, cast_to, rounded
from tracetool.workflows.suite.inputs import any_bits, whole_numbers

Storage = Literal["typed", "bits", "packed"]
"""How A and B lie in their buffers; product.glsl explains each."""

Operands = tuple[Array, Array, Array, Expected]
"""A, B, C and the result."""

_SATURATING = 0x10
# Some hardware keeps 13 bits when it adds products of 8-bit floats.
_FLOAT8_SUM_BITS = 13


def product_case(
    topic: str,
    product: MatrixProduct,
    lanes: int,
    operands: Callable[[Random], Operands],
    storage: Storage = "typed",
    local_size_id: bool = True,
) -> SuiteCase:
    """A whole product. With workgroup scope, `local_size_id` chooses LocalSizeId over the WorkgroupSize built-in."""
    per_workgroup = product.scope == "workgroup"

    def make_data(rng: Random) -> CaseData:
        a, b, c, expected = operands(rng)
        (k, n), packing = b.shape, max(4 // product.b.size, 1)
        if storage == "bits":
            a, b = a.view(product.a.raw_dtype), b.view(product.b.raw_dtype)
        if storage == "packed":
            b = b.reshape(k // packing, packing, n).transpose(0, 2, 1).reshape(k // packing, n * packing)
        values = [WORKGROUP_INVOCATIONS if per_workgroup else lanes, product.m, product.n, product.k]
        constants = dict(enumerate([*values, get_args(Storage).index(storage), packing]))
        return CaseData([a, b, c, expected], constants, (n // product.n, len(a) // product.m, 1), [n, k])

    shader = product_source("product_workgroup.comp" if per_workgroup and local_size_id else "product.comp", product)
    variant = f"{product.m}x{product.n}x{product.k}"
    return SuiteCase(topic, variant, shader, None if per_workgroup else lanes, make_data)


def product_source(file: str, product: MatrixProduct) -> ShaderSource:
    types = product.a, product.b, product.c, product.result
    signs = sum(1 << place for place, type in enumerate(types) if type.kind == "signed")
    saturation = _SATURATING if product.saturating else 0
    return source(
        file,
        SCOPE=SCOPES[product.scope],
        **dict(zip(("A_TYPE", "B_TYPE", "C_TYPE", "D_TYPE"), types, strict=True)),
        A_BITS=ELEMENT_TYPES[f"u{product.a.bits}"],
        B_BITS=ELEMENT_TYPES[f"u{product.b.bits}"],
        OPERANDS=saturation,
        MIXED_OPERANDS=signs | saturation if product.c != product.result else None,
    )


def depth_of(product: MatrixProduct, wanted: int) -> int:
    """K as a whole number of tiles near `wanted`: one tile if the result cannot be the next C, or might be clamped."""
    steps = 1 if product.c != product.result or product.saturating else max(wanted // product.k, 1)
    return steps * product.k


def largest_exact_input(product: MatrixProduct, k: int) -> int:
    """The largest whole number for A, B and C with which no sum is rounded and no product overflows."""
    inputs, sums = (product.a, product.b), (product.c, product.result)
    if product.result.kind != "float":
        return min(127, isqrt((1 << min(type.bits for type in sums) - 1) // (k + 1)))
    digits = min(type.finfo.nmant + 1 for type in sums)
    if any(type.bits == 8 for type in inputs):
        digits = min(digits, _FLOAT8_SUM_BITS)
    held = [2 << type.finfo.nmant for type in inputs if type.kind == "float"]
    return max(1, min(127, isqrt((1 << digits) // (k + 1)), *held))


def exact_result(product: MatrixProduct, a: Array, b: Array, c: Array) -> Operands:
    labels = ("multiply-add",)
    if product.result.kind == "float":
        return a, b, c, rounded(as_f64(a) @ as_f64(b) + as_f64(c), product.result, labels)
    total = a.astype(np.int64) @ b.astype(np.int64) + c.astype(np.int64)
    if product.saturating:
        limits = np.iinfo(product.result.dtype)
        total = np.clip(total, limits.min, limits.max)
    return a, b, c, Expected(cast_to(total, product.result), labels)


def random_operands(product: MatrixProduct, rng: Random) -> Operands:
    """Random operands of 2×2 tiles. Integers fill their types, and half of C is near enough to wrap or saturate."""
    m, n, k = 2 * product.m, 2 * product.n, depth_of(product, 2 * product.k)
    peak = largest_exact_input(product, k)
    a, b = whole_numbers(rng, product.a, (m, k), peak), whole_numbers(rng, product.b, (k, n), peak)
    c = whole_numbers(rng, product.c, (m, n), peak)
    if product.result.kind != "float":
        # With saturation, an overflow within A·B is undefined.
        if not product.saturating or (1 << product.a.bits + product.b.bits) * k < 1 << product.result.bits - 1:
            a, b = any_bits(rng, product.a, (m, k)), any_bits(rng, product.b, (k, n))
        if product.saturating and product.result.kind == "unsigned":
            a, b = (np.where(each < 0, ~each, each) for each in (a, b))
        limits, gap = np.iinfo(c.dtype), rng.integers(0, 100, (m, n), c.dtype)
        c = np.where(
            rng.random((m, n)) < 0.5, c, np.where(rng.random((m, n)) < 0.5, limits.max - gap, limits.min + gap)
        )
    return exact_result(product, a, b, c)
