"""The results that a case accepts are those that Vulkan allows, and no others."""

import numpy as np
import pytest

from tracetool.elements import ELEMENT_TYPES
from tracetool.workflows.suite.conversions import converted, convertible
from tracetool.workflows.suite.expected import Expected, neighbours, rounded

F16, F32, BF16, E4M3, E5M2, U8 = (ELEMENT_TYPES[name] for name in ("f16", "f32", "bf16", "e4m3", "e5m2", "u8"))


def every_value(type):
    return np.arange(1 << type.bits).astype(type.raw_dtype).view(type.dtype)


def wrong(expected, actual):
    raw = expected.type.raw_dtype
    return expected.bounds.outside(expected.type, expected.values.view(raw), actual.view(raw))


def accepted(expected):
    """Every value of the type that passes for the one element."""
    values = every_value(expected.type)
    return {float(each) for each in values[~wrong(expected, values)]}


@pytest.mark.parametrize("type", [F16, BF16, E4M3, E5M2], ids=str)
def test_neighbours_are_those_in_a_sorted_list_of_all_values(type):
    with np.errstate(invalid="ignore"):
        values = every_value(type).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    for between in (values[:-1] * 0.5 + values[1:] * 0.5, values[:-1] * 0.99 + values[1:] * 0.01):
        low, high = neighbours(between, type)
        assert np.array_equal(low, values[:-1]) and np.array_equal(high, values[1:])
    assert all(np.array_equal(each, values) for each in neighbours(values, type))


@pytest.mark.parametrize(
    ("exact", "ulps", "allowed"),
    [
        (2048, 0, {2048}),
        (2049, 0, {2048, 2050}),
        (-2049.9, 0, {-2048, -2050}),
        (1500.25, 2.5, {1498, 1499, 1500, 1501, 1502}),
        (3 * 2.0**-24, 0, {3 * 2.0**-24, 0}),
    ],
)
def test_rounding_allows_either_neighbour_and_a_flushed_denormal(exact, ulps, allowed):
    assert accepted(rounded(np.array([exact]), F16, ("",), ulps)) == allowed


def test_a_move_keeps_every_bit_but_a_payload():
    moved = Expected(np.array([0, 2.0**-24, np.nan], np.float16), ("zero", "denormal", "NaN"))
    actual = np.array([0x8000, 0, 0xFE01], np.uint16).view(np.float16)
    assert moved.failed_labels(wrong(moved, actual)) == ["zero", "denormal"]


def test_the_denormals_of_a_small_float_must_survive_only_in_f16():
    tiny = np.array([2.0**-16], E5M2.dtype)
    assert accepted(converted(tiny, E5M2, F16)) == {2.0**-16}
    assert accepted(converted(tiny, E5M2, BF16)) == {2.0**-16, 0}


@pytest.mark.parametrize("type", [F16, BF16, E4M3, U8], ids=str)
def test_no_output_starts_out_right(type):
    expected = Expected(every_value(type), ("",))
    assert wrong(expected, expected.start).all()


def test_conversions_get_ties_subnormals_and_nothing_undefined():
    rng = np.random.default_rng(0)
    bits = convertible(rng, F32, BF16, 256).view(np.uint32)
    assert (bits & 0xFFFF == 0x8000).sum() > 50
    assert ((bits & 0x7F80_0000 == 0) & (bits & 0x7F_FFFF != 0)).any()
    numbers = convertible(rng, F32, U8, 256)
    assert (numbers.min(), numbers.max()) == (0, 255) and (numbers % 1).any()
