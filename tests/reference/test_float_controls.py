"""What a shader's float controls, and their absence, allow a device."""

from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from reference_cases import intrinsic, shader
from tracetool import CompareOptions, compare
from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv import grammar
from tracetool.spirv.builder import Builder
from tracetool.trace.data import InMemory
from tracetool.trace.model import Shader


def mode(name, width):
    capability, number = grammar.value_of("Capability", name), grammar.value_of("ExecutionMode", name)
    return f"spirv_execution_mode(capabilities = [{capability}], {number}, {width});"


def work(body, inputs, outputs, types=("float", "float"), preamble=""):
    source = f"""
        {preamble}
        layout(binding = 0) readonly buffer A {{ {types[0]} a[]; }}; layout(binding = 1) buffer B {{ {types[1]} b[]; }};
        void main() {{ uint i = gl_LocalInvocationIndex; {body} }}"""
    return shader(source, inputs, np.zeros_like(outputs), width=len(inputs))


def verdict(body, inputs, outputs, *arguments, **options):
    dispatch = work(body, inputs, outputs, *arguments, **options)
    return compare(dispatch, {1: InMemory(outputs)}, CompareOptions("reference")).verdict


@pytest.mark.parametrize(
    ("expression", "preamble", "wanted"),
    [
        ("a[i] + a[i ^ 1]", "", "match"),
        ("a[i] + a[i ^ 1]", mode("DenormPreserve", 16), "mismatch"),
        ("a[i] + a[i ^ 1]", mode("DenormPreserve", 32), "match"),
        ("a[i] / (a[i ^ 1] + 1.0hf)", mode("DenormPreserve", 16), "match"),
    ],
)
def test_flushed_denormals(expression, preamble, wanted):
    tiny = np.full(4, 3e-6, np.float16)
    assert verdict(f"b[i] = {expression};", tiny, tiny * 0, ["float16_t"] * 2, preamble) == wanted


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)])
def test_denormals_of_float8_survive_conversion_to_half(name, dtype, lavapipe):
    inputs = np.arange(16, dtype=np.uint8).view(dtype)
    right = inputs.astype(np.float16)
    how = (f"float{name}_t", "float16_t"), f"#extension GL_EXT_float_{name} : require"
    flushed = np.where(np.arange(16) < 4, 0, right)
    assert verdict("b[i] = float16_t(a[i]);", inputs, flushed, *how) == "mismatch"
    dispatch = work("b[i] = float16_t(a[i]);", inputs, right, *how)
    assert compare(dispatch, lavapipe.run(dispatch).outputs).verdict == "identical"


def decorated(dispatch, op, *decoration):
    """glslang leaves even NoContraction off some instructions."""
    module = dispatch.kernel.shader.module
    builder = Builder(module)
    for each in module.instructions:
        if each.op == op:
            builder.decorate(each.id, *decoration)
    changed = Shader(builder.build(module.instructions[len(module.preamble) :]).to_bytes())
    return replace(dispatch, kernel=replace(dispatch.kernel, shader=changed))


def test_a_precise_fma_may_be_fused():
    x = np.random.default_rng(0).standard_normal(16).astype(np.float32)
    body = "precise float rest = fma(a[i], a[i], -(a[i] * a[i])); b[i] = rest / 3 + a[i] * 1e-6;"
    rest = (x.astype(np.float64) ** 2 - x * x).astype(np.float32)
    dispatch = decorated(work(body, x, x, preamble=mode("RoundingModeRTE", 32)), "OpExtInst", "NoContraction")
    for each in (rest, rest * 0):
        outputs = np.nextafter(each / 3 + x * np.float32(1e-6), np.float32(1))
        assert compare(dispatch, {1: InMemory(outputs)}).verdict != "mismatch"


@pytest.mark.parametrize(("type", "dtype"), [("float", np.float32), ("float16_t", np.float16)])
def test_the_fused_instruction_rounds_once(type, dtype):
    x = (np.random.default_rng(0).random(64) * 16 + 16).astype(dtype)
    rest = np.array([Fraction(float(each)) ** 2 - Fraction(float(each * each)) for each in x], float).astype(dtype)
    declared = intrinsic("OpFmaKHR", f"{type} fused({type} x, {type} y, {type} z)")
    body = f"precise {type} square = a[i] * a[i]; b[i] = fused(a[i], a[i], -square);"
    loose = work(body, x, x, (type, type), declared + mode("RoundingModeRTE", 8 * x.itemsize))
    strict = decorated(loose, "OpFmaKHR", "NoContraction")
    verdicts = [compare(each, {1: InMemory(out)}).verdict for each in (strict, loose) for out in (rest, rest * 0)]
    assert verdicts[:3] == ["identical", "mismatch", "identical"] and verdicts[3] != "mismatch"


def test_a_precise_sum_rounds_as_the_shader_says_even_where_a_term_is_tiny():
    x, body = np.float32([1, -1e-20, 1, -1e-8, 0.3, 0.1]), "precise float sum = a[i] + a[i ^ 1]; b[i] = sum;"
    below = np.nextafter(np.float32([1, 1, 0.3 + 0.1]), np.float32(0))
    truncated = np.repeat(np.where([True, True, False], below, np.float32(0.4)), 2)
    assert float(truncated[-1]) <= float(x[4]) + float(x[5]) < float(np.nextafter(truncated[-1], np.float32(1)))
    assert verdict(body, x, truncated, preamble=mode("RoundingModeRTZ", 32)) == "match"
    assert verdict(body, x, truncated, preamble=mode("RoundingModeRTE", 32)) == "mismatch"
    nearest = np.repeat(x[::2] + x[1::2], 2)
    assert verdict(body, x, np.nextafter(nearest, np.float32(2)), preamble=mode("RoundingModeRTZ", 32)) == "mismatch"


@pytest.mark.parametrize(("test", "special"), [("isnan", np.nan), ("isinf", np.inf)])
def test_a_compiler_may_assume_that_numbers_are_finite(test, special):
    x, body, none = np.float32([special, 1]), f"b[i] = {test}(a[i]) ? 1 : 0;", np.zeros(2, np.float32)
    assert verdict(body, x, none) == "inconclusive"
    assert verdict(body, x, none + 1) == "mismatch"
    assert verdict(body, x, none, preamble=mode("SignedZeroInfNanPreserve", 32)) == "mismatch"


def test_a_choice_may_become_a_maximum_which_loses_the_sign_of_zero():
    x, body, as_maximum = np.float32([-0.0, -1, 2]), "b[i] = a[i] < 0 ? 0 : a[i];", np.float32([0, 0, 2])
    assert verdict(body, x, as_maximum) == "match"
    assert verdict(body, x, as_maximum, preamble=mode("SignedZeroInfNanPreserve", 32)) == "mismatch"


def test_a_comparison_with_nan_may_go_either_way():
    x, body = np.float32([np.nan, -1, 2, 3]), "b[i] = a[i] < 0 ? 0 : a[i];"
    as_maximum = np.fmax(x, 0)
    assert verdict(body, x, as_maximum) == "inconclusive"
    assert verdict(body, x, as_maximum + np.float32([0, 0, 0, 1])) == "mismatch"
    assert verdict(body, x, as_maximum, preamble=mode("SignedZeroInfNanPreserve", 32)) == "mismatch"


def test_a_stored_denormal_must_be_flushed_where_the_shader_says_so():
    x, flushing = np.full(2, 1e-20, np.float32), mode("DenormFlushToZero", 32)
    body = "b[i] = a[i] * a[i];"
    assert verdict(body, x, x * x) == verdict(body, x, x * 0, preamble=flushing) == "identical"
    assert verdict(body, x, x * x, preamble=flushing) == "mismatch"
    fused = (x.astype(float) ** 2 + 2e-38).astype(np.float32)
    assert verdict("b[i] = a[i] * a[i] + 2e-38;", x, fused, preamble=flushing) == "match"


def with_default_flags(dispatch, flags):
    module = dispatch.kernel.shader.module
    builder = Builder(module)
    builder.extension("SPV_KHR_float_controls2")
    builder.capability("FloatControls2")
    number, mask = grammar.value_of("ExecutionMode", "FPFastMathDefault"), builder.constant(flags)
    function, type = module.entry_points[0].function, builder.scalar_type(ELEMENT_TYPES["f32"])
    builder.declare("OpExecutionModeId", function, number, type, mask)
    changed = Shader(builder.build(module.instructions[len(module.preamble) :]).to_bytes())
    return replace(dispatch, kernel=replace(dispatch.kernel, shader=changed))


def test_fast_math_flags_say_what_may_be_fused(lavapipe):
    x = np.random.default_rng(0).standard_normal(16).astype(np.float32)
    plain = work("b[i] = a[i] * a[i] - a[i ^ 1];", x, x, preamble=mode("RoundingModeRTE", 32))
    fused = {1: InMemory((x.astype(float) ** 2 - x[np.arange(16) ^ 1]).astype(np.float32))}
    contract, strict = grammar.value_of("FPFastMathMode", "AllowContract"), with_default_flags(plain, 0)
    assert compare(strict, fused).verdict == "mismatch"
    assert compare(strict, lavapipe.run(strict).outputs).verdict == "identical"
    for loose in (plain, with_default_flags(plain, contract), decorated(strict, "OpFSub", "FPFastMathMode", contract)):
        assert compare(loose, fused).verdict == "match"


@pytest.mark.parametrize(
    ("name", "rounding"),
    [("lavapipe", "RTE"), *(pytest.param("gpu", each, marks=pytest.mark.gpu) for each in ("RTE", "RTZ"))],
)
def test_a_device_rounds_precise_arithmetic_as_the_shader_says(request, name, rounding):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal(256) * 2.0 ** rng.integers(-40, 20, 256)).astype(np.float32)
    body = "precise float r = (a[i] + a[i ^ 1]) * a[i ^ 2] - a[i ^ 3]; b[i] = r;"
    dispatch = work(body, x, x, preamble=mode(f"RoundingMode{rounding}", 32))
    assert compare(dispatch, request.getfixturevalue(name).run(dispatch).outputs).verdict in ("identical", "match")


@pytest.mark.parametrize(("preamble", "wanted"), [("", "match"), (mode("DenormPreserve", 32), "mismatch")])
def test_a_choice_may_become_a_maximum_which_flushes_a_denormal(preamble, wanted):
    x, body = np.float32([1e-40, -1, 2]), "b[i] = a[i] < 0 ? 0 : a[i];"
    assert verdict(body, x, np.float32([0, 0, 2]), preamble=preamble) == wanted


def test_an_index_that_is_stored_as_a_float_is_no_denormal_to_flush():
    x, body = np.float32([1, -1, 2]), "b[i] = uintBitsToFloat(a[i] > 0 ? i + 1 : 9);"
    assert verdict(body, x, np.uint32([1, 9, 3]).view(np.float32)) == "identical"
    assert verdict(body, x, np.uint32([1, 9, 0]).view(np.float32)) == "mismatch"
