"""bf16 and the two 8-bit floats: their storage, their conversions and their special values."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

import numpy as np

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.spirv.reflection_model import MatrixProduct
from tracetool.workflows.suite.case import CaseData, Random, SuiteCase, hyphenated, source, type_names
from tracetool.workflows.suite.conversions import conversion_case, converted, convertible
from tracetool.workflows.suite.device_profile import SMALL_FLOATS, DeviceProfile, product_of
from tracetool.workflows.suite.expected import as_f64, cast_to, is_subnormal, largest, rounded, with_bounds
from tracetool.workflows.suite.inputs import edge_values, whole_numbers, with_edge_values
from tracetool.workflows.suite.multiply_add import (
    Operands,
    Storage,
    exact_result,
    largest_exact_input,
    product_case,
    random_operands,
)
from tracetool.workflows.suite.tile_windows import offset_windows, window_case

_BF16, _F32 = ELEMENT_TYPES["bf16"], ELEMENT_TYPES["f32"]
_SCALARS, _WORKGROUP = 1024, 64


def cases(profile: DeviceProfile) -> Iterator[SuiteCase]:
    products = [(each, profile.lanes) for each in profile.products if {each.a, each.b} <= {*SMALL_FLOATS}]
    if profile.takes_any_shape:
        products.append((product_of("8 8 16 bf16 bf16 f32"), 8))
    for product, lanes in products:
        kind = type_names(product)
        # Every storage gets the same numbers, and must give the same result.
        for storage in get_args(Storage):
            yield product_case(f"product-{kind}-{storage}", product, lanes, partial(_counting, product), storage)
        yield product_case(f"multiply-add-{kind}", product, lanes, partial(random_operands, product))
        yield product_case(f"multiply-add-{kind}-specials", product, lanes, partial(_specials, product))

    for matrix in profile.matrices:
        type, is_small = matrix.type, matrix.type in SMALL_FLOATS
        others = [each for each in profile.types_like(matrix) if each != type and (is_small or each in SMALL_FLOATS)]
        if is_small:
            windows = partial(offset_windows, matrix, False)
            yield window_case(
                f"move-{type}-specials", matrix, profile.lanes, "shared", windows, values=with_edge_values
            )
        if others:
            topic = f"convert-{type}" if is_small else f"convert-{type}-to-small"
            yield conversion_case(topic, matrix, others, profile.lanes)
        if type.name in ("f16", "f32") and (bytes := [each for each in others if each.bits == 8]):
            yield conversion_case(f"convert-{type}-to-small-saturating", matrix, bytes, profile.lanes, saturate=True)

    # Few devices have f32 and a small float in one shape and use, so matrices alone would leave rounding untested.
    for type, saturate in [(type, False) for type in SMALL_FLOATS] + [(type, True) for type in SMALL_FLOATS[1:]]:
        if type not in profile.small_floats:
            continue
        shader = source("convert_scalars.comp", T=type, SATURATE=saturate)
        topic = hyphenated("convert-scalars", type, saturate and "saturating")
        extension = "VK_KHR_shader_bfloat16" if type == _BF16 else "VK_EXT_shader_float8"
        yield SuiteCase(topic, "", shader, None, partial(_scalars, type, saturate), f"the device lacks {extension}")


def _counting(product: MatrixProduct, _: Random) -> Operands:
    """Operands of 2×2 tiles. A[i, j] is i + j, B in pairs is 2i + 3j, and C is 1, all modulo what stays exact."""
    m, n = 2 * product.m, 2 * product.n
    k = product.k * (2 if product.c == product.result else 1)
    modulus = (
        256 if (product.a, product.c, product.result) == (_BF16, _F32, _F32) else largest_exact_input(product, k) + 1
    )
    row, column = np.indices((k, n))
    a, b = np.indices((m, k)).sum(axis=0), 2 * (row // 2) + 3 * (2 * column + row % 2)
    c = np.ones((m, n), product.c.dtype)
    return exact_result(product, cast_to(a % modulus, product.a), cast_to(b % modulus, product.b), c)


def _specials(product: MatrixProduct, rng: Random) -> Operands:
    """Every second row of A holds one special value, and B is 1 throughout.

    Vulkan promises nothing about infinities and NaN in a multiply-add, except that they stay in their own row.
    """
    m, n, k = product.m * -(-32 // product.m), product.n, product.k
    a = whole_numbers(rng, product.a, (m, k), 2)
    specials = np.resize(edge_values(product.a), m // 2)
    a[::2] = 0
    a[np.arange(0, m, 2), rng.integers(0, k, m // 2)] = specials
    b, c = np.ones((k, n), product.b.dtype), np.zeros((m, n), product.c.dtype)
    exact = np.repeat(as_f64(a).sum(axis=1, keepdims=True), n, axis=1)
    expected = rounded(exact, product.result, ("multiply-add",))
    flushes = is_subnormal(exact, product.a) | is_subnormal(exact, product.result)
    return a, b, c, with_bounds(expected, may_flush=flushes, undefined=~(np.abs(exact) <= largest(product.result)))


def _scalars(type: ElementType, saturate: bool, rng: Random) -> CaseData:
    numbers = convertible(rng, _F32, type, _SCALARS, saturate)
    # An 8-bit float must overflow from here. Nearer to its largest value, rounding decides.
    beyond = 4 * float(type.finfo.max) if type.bits == 8 else np.inf
    numbers[-5:] = [np.inf, -np.inf, np.nan, beyond, -beyond]
    small = with_edge_values(rng, type, _SCALARS)
    small[:256] = np.arange(256, dtype=type.raw_dtype).view(type.dtype)
    narrowed = converted(numbers, _F32, type, saturate)
    is_beyond = np.abs(numbers) >= beyond
    low, high = np.where(is_beyond, as_f64(narrowed.values), np.array([narrowed.bounds.low, narrowed.bounds.high]))
    results = with_bounds(narrowed, low=low, high=high), converted(small, type, _F32)
    return CaseData([numbers, small, *results], {0: _WORKGROUP}, (_SCALARS // _WORKGROUP, 1, 1))
