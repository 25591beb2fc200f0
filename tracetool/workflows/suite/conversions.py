"""Conversions between the element types."""

import numpy as np

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.spirv.interface import MatrixType
from tracetool.workflows.suite.case import Case, Random, Setup, shape_name, source, tile_constants
from tracetool.workflows.suite.expected import (
    Array,
    Expected,
    is_subnormal,
    largest,
    narrow,
    neighbours,
    rounded,
    wide,
    with_leeway,
)
from tracetool.workflows.suite.values import any_bits, edges, finite


def conversion_case(
    topic: str, matrix: MatrixType, targets: list[ElementType], lanes: int, *, saturate: bool = False
) -> Case:
    def setup(rng: Random) -> Setup:
        shape = matrix.rows, matrix.columns
        sources = [convertible(rng, matrix.type, to, shape[0] * shape[1], saturate).reshape(shape) for to in targets]
        results = [converted(each, matrix.type, to, saturate) for each, to in zip(sources, targets, strict=True)]
        return Setup(tile_constants(matrix, lanes), [np.stack(sources), *results])

    listed = " ".join(f"X({to.glsl_name}, {binding})" for binding, to in enumerate(targets, 1))
    shader = source("convert.comp", FROM=matrix.type, TARGETS=listed, SATURATE=saturate)
    return Case(topic, shape_name(matrix), shader, lanes, setup)


def convertible(rng: Random, type: ElementType, to: ElementType, count: int, saturate: bool = False) -> Array:
    """Finite values whose conversion is defined: the edges of both types, ties, and numbers of every size."""
    if "float" not in (type.kind, to.kind):
        return np.concatenate([edges(type), any_bits(rng, type, count)])[:count]
    most = min(largest(type), largest(to) * (8 if saturate else 1))
    smallest = max(float(each.finfo.smallest_subnormal) if each.kind == "float" else 0.5 for each in (type, to))
    sizes = 2 ** rng.uniform(np.log2(smallest), np.log2(float(most)) - 1e-9, 4 * count)
    numbers = rng.choice([-1, 1], sizes.size) * sizes
    if to.kind == "float":
        numbers[::2] = sum(each / 2 for each in neighbours(numbers[::2], to))
    numbers = np.concatenate([wide(finite(edges(to))), wide(finite(edges(type))), numbers])
    if "unsigned" in (type.kind, to.kind):
        numbers = np.abs(numbers)
    values = narrow(numbers[np.abs(numbers) <= most], type)
    return np.resize(values[np.abs(wide(values)) <= most], count)


def converted(values: Array, type: ElementType, to: ElementType, saturate: bool = False) -> Expected:
    is_cast = "float" not in (type.kind, to.kind) and type.bits == to.bits
    labels = (f"{'bitcast' if is_cast else 'conversion'} to {to}",)
    if to.kind != "float":
        return Expected(narrow(np.trunc(wide(values)) if type.kind == "float" else values, to), labels)
    exact = np.clip(wide(values), -largest(to), largest(to)) if saturate else wide(values)
    expected = rounded(exact, to, labels)
    assert expected.tolerance
    flushes = expected.tolerance.flushes
    if type.bits == 8 and to == ELEMENT_TYPES["f16"]:
        flushes = np.zeros_like(flushes)  # Vulkan says that the denormals of 8-bit floats survive this.
    elif type.kind == "float":
        flushes = flushes | is_subnormal(values, type)
    return with_leeway(expected, flushes=flushes)
