"""Conversions against ml_dtypes: every value, every tie between two, and the neighbours of both."""

from dataclasses import replace

import numpy as np
import pytest

from lowering.checks import dispatch_of, run_lowered
from tracetool.elements import ELEMENT_TYPES

TYPES = {"bf16": "bfloat16_t", "e4m3": "floate4m3_t", "e5m2": "floate5m2_t"}


def converted(device, values, source, result, dtype, statement="b[i] = RESULT(a[i])"):
    text = f"""#define RESULT {result}
    layout(binding = 0) buffer A {{ {source} a[]; }};
    layout(binding = 1) buffer B {{ {result} b[]; }};
    void main() {{ uint i = gl_GlobalInvocationID.x; if (i < b.length()) {statement}; }}"""
    arrays = [values, np.zeros(len(values), dtype)]
    dispatch = dispatch_of(text, arrays, lanes=None, size=(64, 1, 1), groups=-(-len(values) // 64))
    return run_lowered(device, dispatch).array(1)


def every_value(name):
    element = ELEMENT_TYPES[name]
    return np.arange(1 << element.bits).astype(element.raw_dtype).view(element.dtype)


def hard_inputs(name):
    with np.errstate(all="ignore"):
        exact = np.unique(every_value(name).astype(np.float64))
        exact = exact[np.isfinite(exact)]
        beyond = 2 * exact[-1] - exact[-2]
        exact = np.concatenate([[-beyond], exact, [beyond]])
        points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, [np.inf, -np.inf, np.nan, -0.0, 3e38, -1e-44]])
        points = points.astype(np.float32)
        return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def assert_same_numbers(found, expected):
    with np.errstate(all="ignore"):
        is_nan = np.isnan(expected.astype(np.float32))
        np.testing.assert_array_equal(np.isnan(found.astype(np.float32)), is_nan)
    raw = f"u{expected.itemsize}"
    np.testing.assert_array_equal(found.view(raw)[~is_nan], expected.view(raw)[~is_nan])


@pytest.mark.parametrize("name", TYPES)
def test_to_f32(device, name):
    values = every_value(name)
    assert_same_numbers(converted(device, values, TYPES[name], "float", "f4"), values.astype(np.float32))


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_to_f16_with_subnormals(device, name):
    values = every_value(name)
    assert_same_numbers(converted(device, values, TYPES[name], "float16_t", "f2"), values.astype("f4").astype("f2"))


@pytest.mark.parametrize("name", TYPES)
def test_from_f32_to_nearest_even(device, name):
    values, dtype = hard_inputs(name), ELEMENT_TYPES[name].dtype
    with np.errstate(all="ignore"):
        assert_same_numbers(converted(device, values, "float", TYPES[name], dtype), values.astype(dtype))


@pytest.mark.parametrize(("name", "largest"), [("e4m3", 448), ("e5m2", 57344)])
def test_saturating(device, name, largest):
    values, dtype = hard_inputs(name), ELEMENT_TYPES[name].dtype
    statement = "{ RESULT x; saturatedConvertEXT(x, a[i]); b[i] = x; }"
    found = converted(device, values, "float", TYPES[name], dtype, statement)
    assert_same_numbers(found, values.clip(-largest, largest).astype(dtype))


def test_vectors_integers_constants_and_dot(device):
    source = """
    layout(constant_id = 0) const float SCALE = 1;
    layout(binding = 0) buffer A { ivec4 a; float b[3]; uint16_t bits; };
    void main() {
        const bf16vec4 x = bf16vec4(a);
        b[0] = float(dot(x, bf16vec4(bfloat16_t(SCALE), bfloat16_t(1), bfloat16_t(1), bfloat16_t(0))));
        b[1] = float(fe4m3vec2(x.yz).y);
        b[2] = float(int(x.w));
        bits = bfloat16BitsToUintEXT(x.z);
    }"""
    memory = np.array([8, 2, -19, 257, 0, 0, 0, 0], np.int32)
    dispatch = dispatch_of(source, [memory], lanes=1, constants={0: 4.0})
    found = run_lowered(device, replace(dispatch, kernel=replace(dispatch.kernel, subgroup_size=None))).array(0)
    assert found[4:7].view(np.float32).tolist() == [15, -20, 256]
    assert found[7] == np.float32(-19).view(np.uint32) >> 16
