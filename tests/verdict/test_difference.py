import ml_dtypes
import numpy as np
import pytest

from support import glsl_kernel
from tracetool import Buffer, CompareOptions, Dispatch, Memory, build_dispatch, compare
from tracetool.trace.data import InMemory, Zeros
from tracetool.verdict.results import Specials, worst

EXACT = CompareOptions(exact=True)
WRITER = "#version 450\nlayout(binding = 0) buffer D { uint d[]; };\nvoid main() { d[0] = 0; }"


def difference(expected, actual):
    dispatch = build_dispatch(glsl_kernel(WRITER), (1, 1, 1), [np.zeros_like(expected)], {0: expected})
    judged = compare(dispatch, {0: InMemory(actual)}, EXACT)
    assert judged.verdict == "mismatch"
    return judged.buffers[0]


@pytest.mark.parametrize(
    ("dtype", "name", "fraction_bits"),
    [
        (np.float16, "f16", 10),
        (ml_dtypes.bfloat16, "bf16", 7),
        (np.float32, "f32", 23),
        (ml_dtypes.float8_e4m3fn, "e4m3", 3),
    ],
)
def test_floats_are_compared_as_numbers(dtype, name, fraction_bits):
    result = difference(np.array([1, 1, -2, 8], dtype), np.array([1, 1.5, -4, 8], dtype))
    assert (result.type, result.compared, result.mismatched) == (name, 4, 2)
    assert (result.first.index, result.first.expected, result.first.actual) == (1, 1.0, 1.5)
    assert (result.worst.index, result.worst.abs_error) == (2, 2.0)
    assert (result.first.ulp_error, result.max_ulp_error) == (2 ** (fraction_bits - 1), 2**fraction_bits)


def test_nan_and_infinity_are_counted_and_are_the_worst():
    result = difference(np.array([1, 2, 3, np.inf], "f4"), np.array([9e9, np.nan, np.nan, np.inf], "f4"))
    assert (result.worst.index, result.worst.actual, result.worst.ulp_error) == (1, "nan", None)
    assert (result.expected_specials, result.actual_specials) == (Specials(0, 1), Specials(2, 1))


def test_the_sign_of_zero_is_a_bit():
    result = difference(np.array([0.0], "f4"), np.array([-0.0], "f4"))
    assert (result.first.actual_bits, result.first.ulp_error) == ("0x80000000", 0)


def test_wide_integers_are_exact():
    result = difference(np.array([2**63 - 1, -(2**63)]), np.array([2**63 - 2, 2**63 - 1]))
    assert (result.first.abs_error, result.worst.abs_error) == (1, 2**64 - 1)


def test_the_worst_of_a_long_buffer():
    expected = np.zeros(1 << 20, "f4")
    actual = expected.copy()
    actual[[5, 700_000, 900_000]] = 1, -3, 2
    result = difference(expected, actual)
    assert (result.first.index, result.worst.index, result.mismatched) == (5, 700_000, 3)


def test_a_difference_outside_the_written_range_is_not_missed():
    dispatch = Dispatch(glsl_kernel(WRITER), (1, 1, 1), (Memory(Zeros(67), Zeros(67)),), (Buffer(0, 0, 0, 16, 16),))
    for byte in (0, 20, 40, 66):
        judged = compare(dispatch, {0: InMemory(np.eye(67, dtype="u1")[byte])}, EXACT)
        assert sum(buffer.mismatched for buffer in judged.buffers) == 1


def test_failures_outrank_doubts_which_outrank_passes():
    assert worst(["identical", "unsupported", "timeout"]) == "timeout"
    assert worst(["match", "inconclusive", "identical"]) == "inconclusive"
    assert worst([]) == "inconclusive"


def test_a_range_that_is_bound_twice_is_reported_once_as_numbers():
    source = WRITER.replace("void main() {", "layout(binding = 1) buffer F { float f[]; };\nvoid main() { f[0] = 0;")
    buffers = (Buffer(0, 0, 0, 0, 16), Buffer(0, 1, 0, 0, 16))
    dispatch = Dispatch(glsl_kernel(source), (1, 1, 1), (Memory(Zeros(16), Zeros(16)),), buffers)
    [result] = compare(dispatch, {0: InMemory(np.eye(4, dtype="f4")[2])}, EXACT).buffers
    assert (result.binding, result.type, result.mismatched) == (1, "f32", 1)
