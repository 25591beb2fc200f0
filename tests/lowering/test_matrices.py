"""Lowered matrices against NumPy."""

import re
from dataclasses import replace

import numpy as np
import pytest

from lowering.checks import NEWEST_SPIRV, dispatch_of, run_lowered, whole_numbers
from spirv_tools import run_tool
from support import gemm
from tracetool.trace.build import build_dispatch
from tracetool.trace.model import Shader

LANES = [4, 8, 32]


def buffers(*types):
    return "".join(f"layout(binding = {n}) buffer B{n} {{ {type} {'abcd'[n]}[]; }};\n" for n, type in enumerate(types))


@pytest.mark.parametrize(
    ("inputs", "output", "tile", "lanes"),
    [
        ("f16", "f16", (8, 8, 8), 8),
        ("f16", "f32", (16, 8, 16), 64),
        ("bf16", "f32", (16, 16, 16), 32),
        ("f32", "f32", (1, 8, 4), 16),
        ("s8", "s32", (16, 8, 32), 32),
        ("u8", "u32", (3, 5, 7), 4),
    ],
)
def test_gemm(device, inputs, output, tile, lanes):
    dispatch = gemm(*(2 * size for size in tile), inputs=inputs, output=output, tile=tile, lanes=lanes)
    np.testing.assert_array_equal(run_lowered(device, dispatch).array(2), dispatch.array(2))


def test_half_precision_is_rounded_once_for_each_multiply_add(device):
    # In f16, 2048 + 1 is 2048 again, and 300 * 300 is infinite.
    dispatch = gemm(8, 8, 8, output="f16")
    a = np.tile(np.array([2048, 1, 1, 1, 1, 300, -300, 1.5], np.float16), (8, 1))
    b = np.tile(np.array([1, 1, 1, 1, 1, 300, 300, 1], np.float16), (8, 1)).T
    arrays = [a, b, np.zeros((8, 8), np.float16)]
    found = run_lowered(
        device, build_dispatch(dispatch.kernel, (1, 1, 1), arrays, push_constants=dispatch.push_constants)
    )
    assert (found.array(2) == np.float16(2053.5)).all()


@pytest.mark.parametrize("signs", ["ss", "us", "uu"])
@pytest.mark.parametrize("saturates", [False, True])
def test_signs_and_saturation(device, signs, saturates):
    left, right = ("int8_t" if sign == "s" else "uint8_t" for sign in signs)
    sums, dtype = ("uint", np.uint32) if signs == "uu" else ("int", np.int32)
    source = f"""{buffers(left, right, sums)}
    void main() {{
        Matrix({left}, 8, 8, gl_MatrixUseA) x; coopMatLoad(x, a, 0, 8, ROWS);
        Matrix({right}, 8, 8, gl_MatrixUseB) y; coopMatLoad(y, b, 0, 8, ROWS);
        Sums({sums}, 8, 8) z; coopMatLoad(z, c, 0, 8, ROWS);
        z = coopMatMulAdd(x, y, z, {"gl_MatrixOperandsSaturatingAccumulation" if saturates else 0});
        coopMatStore(z, c, 0, 8, ROWS);
    }}"""
    a, b = (
        whole_numbers((8, 8), np.uint8, n, 0, 256).view(f"{'i' if s == 's' else 'u'}1") for n, s in enumerate(signs)
    )
    limits = np.iinfo(dtype)
    c = np.resize(np.array([limits.min, limits.max, 5, limits.max - 9000, limits.min + 9000], dtype), (8, 8))
    exact = a.astype(np.int64) @ b.astype(np.int64) + c
    assert (exact > limits.max).any() and (signs == "uu" or (exact < limits.min).any())
    expected = exact.clip(limits.min, limits.max) if saturates else exact
    found = run_lowered(device, dispatch_of(source, [a, b, c], lanes=16))
    np.testing.assert_array_equal(found.array(2), expected.astype(dtype))


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize(
    ("component", "size", "pointee", "pointee_size"),
    [("float16_t", 2, "uvec4", 16), ("int8_t", 1, "float", 4), ("float", 4, "u8vec2", 2), ("uint8_t", 1, "double", 8)],
)
def test_a_pointer_of_another_type(device, lanes, component, size, pointee, pointee_size):
    """Transposes in place. The stride counts pointees, and the bytes between the lines stay."""
    stride = 16 * size + 16
    source = f"""{buffers(pointee, component)}
    void main() {{
        Sums({component}, 16, 16) x;
        coopMatLoad(x, a, {16 // pointee_size}, {stride // pointee_size}, COLUMNS);
        coopMatStore(x, b, 0, 16, ROWS);
        coopMatStore(x, a, {16 // pointee_size}, {stride // pointee_size}, ROWS);
    }}"""
    memory = whole_numbers((16, stride), np.uint8, low=0, high=120)
    expected = memory.view(f"u{size}").copy()
    tile = expected[:, 16 // size :]
    tile[:] = tile.T.copy()
    found = run_lowered(device, dispatch_of(source, [memory, np.zeros_like(tile)], lanes=lanes))
    np.testing.assert_array_equal(found.array(1), tile)
    np.testing.assert_array_equal(found.array(0), expected.view(np.uint8))


@pytest.mark.parametrize("lanes", LANES)
def test_a_loop_over_length_sees_each_element_once(device, lanes):
    source = f"""{buffers("float16_t", "float16_t", "float", "float")}
    void main() {{
        Matrix(float16_t, 8, 16, gl_MatrixUseA) x; coopMatLoad(x, a, 0, 16, ROWS);
        Matrix(float16_t, 16, 8, gl_MatrixUseB) y; coopMatLoad(y, b, 0, 8, ROWS);
        Sums(float, 8, 8) z = coopMatMulAdd(x, y, Sums(float, 8, 8)(1));
        float copy[64];
        vec3 totals = vec3(0);
        for (int i = 0; i < x.length(); i++) totals.x += x[i];
        for (int i = 0; i < y.length(); i++) totals.y += y[i];
        for (int i = 0; i < z.length(); i++) {{ totals.z += z[i]; copy[i] = abs(z[i]); }}
        for (int i = 0; i < z.length(); i++) z[i] = copy[i];
        coopMatStore(z, c, 0, 8, ROWS);
        totals = subgroupAdd(totals);
        if (subgroupElect()) {{ d[0] = totals.x; d[1] = totals.y; d[2] = totals.z; }}
    }}"""
    a, b = whole_numbers((8, 16), np.float16, 1), whole_numbers((16, 8), np.float16, 2)
    found = run_lowered(device, dispatch_of(source, [a, b, np.zeros((8, 8), "f4"), np.zeros(3, "f4")], lanes=lanes))
    np.testing.assert_array_equal(found.array(2), abs(a @ b + 1))
    np.testing.assert_array_equal(found.array(3), [a.sum(), b.sum(), (a @ b + 1).sum()])


def test_a_constant_that_depends_on_the_length(device):
    source = f"""{buffers("float")}
    layout(constant_id = 0) const int ROWS_OF_X = 8;
    layout(constant_id = 1) const int LENGTH = 1;
    void main() {{
        Sums(float, ROWS_OF_X, 8) x = Sums(float, ROWS_OF_X, 8)(1);
        float copy[LENGTH * 2], total = 0;
        for (int i = 0; i < LENGTH * 2; i++) copy[i] = x[i / 2];
        for (int i = 0; i < LENGTH * 2; i++) total += copy[i];
        a[0] = subgroupAdd(total);
    }}"""
    dispatch = dispatch_of(source, [np.zeros(1, "f4")], lanes=16, constants={0: 32})
    # GLSL cannot say it, so LENGTH is put in by hand.
    text = run_tool("spirv-dis", dispatch.kernel.shader.code).decode()
    matrix = re.search(r"(%\w+) = OpTypeCooperativeMatrixKHR", text)[1]
    text = text.replace("OpDecorate %LENGTH SpecId 1", "")
    text = text.replace(
        "%LENGTH = OpSpecConstant %int 1", f"%LENGTH = OpSpecConstantOp %uint CooperativeMatrixLengthKHR {matrix}"
    )
    assert "CooperativeMatrixLengthKHR" in text
    shader = Shader(run_tool("spirv-as", text.encode(), "--target-env", "vulkan1.1"))
    found = run_lowered(device, replace(dispatch, kernel=replace(dispatch.kernel, shader=shader)))
    assert found.array(0) == [2 * 32 * 8]


def test_element_wise_operations_on_matrices_in_arrays_structs_and_calls(device):
    source = f"""{NEWEST_SPIRV}{buffers("float", "int")}
    layout(constant_id = 0) const float FILL = 0;
    struct Pair {{ int unused; Sums(float, 8, 4) both[2]; }};
    #define FILLED Sums(float, 8, 4)(FILL)
    Sums(float, 8, 4) mixed(Pair p) {{ return (-p.both[0] + p.both[1]) * p.both[0] / FILLED - FILLED * 3.0; }}
    void main() {{
        Pair pair;
        for (int i = 0; i < 2; i++) coopMatLoad(pair.both[i], a, 32 * i, 4, ROWS);
        coopMatStore(-Sums(int, 8, 4)(Sums(float16_t, 8, 4)(mixed(pair))) * 2, b, 0, 4, ROWS);
    }}"""
    x, y = a = 2 * whole_numbers((2, 8, 4), np.float32)
    found = run_lowered(device, dispatch_of(source, [a, np.zeros((8, 4), "i4")], lanes=16, constants={0: 2.0}))
    np.testing.assert_array_equal(found.array(1), -((y - x) * x / 2 - 6) * 2)


@pytest.mark.parametrize("lanes", LANES)
def test_a_tile_that_crosses_the_rows_of_a_shared_array(device, lanes):
    source = f"""{buffers("float", "float")}
    shared float staged[2][16][4];
    void main() {{
        Sums(float, 8, 8) x;
        coopMatLoad(x, a, 64 * gl_SubgroupID, 8, ROWS);
        coopMatStore(x, staged[gl_SubgroupID][0], 0, 8, COLUMNS);
        barrier();
        for (uint i = gl_LocalInvocationIndex; i < 128; i += gl_WorkGroupSize.x)
            b[i] = staged[i / 64][i / 4 % 16][i % 4];
    }}"""
    a = np.arange(128, dtype=np.float32).reshape(2, 8, 8)
    found = run_lowered(device, dispatch_of(source, [a, np.zeros_like(a)], lanes=lanes, size=(2 * lanes, 1, 1)))
    np.testing.assert_array_equal(found.array(1), a.transpose(0, 2, 1))


def test_device_addresses_in_a_specialization_constant(device):
    source = f"""{buffers("float")}
    layout(buffer_reference) buffer Floats {{ float values[]; }};
    layout(constant_id = 0) const uint64_t ADDRESS = 0;
    void main() {{
        Floats floats = Floats(ADDRESS);
        Sums(float, 8, 8) x;
        coopMatLoad(x, floats.values, 0, 8, COLUMNS);
        coopMatStore(x, a, 0, 8, ROWS);
    }}"""
    values, address = np.arange(64, dtype=np.float32).reshape(8, 8), 0x7000_0000_1000
    dispatch = dispatch_of(source, [np.zeros_like(values), values], lanes=32, constants={0: address})
    memories = (dispatch.memories[0], replace(dispatch.memories[1], address=address))
    found = run_lowered(device, replace(dispatch, memories=memories, buffers=dispatch.buffers[:1]))
    np.testing.assert_array_equal(found.array(0), values.T)


def test_robust_access_covers_a_lowered_tile(device):
    source = f"""{buffers("float", "float")}
    void main() {{ Sums(float, 8, 8) x; coopMatLoad(x, a, 0, 8, ROWS); coopMatStore(x, b, 0, 8, ROWS); }}"""
    dispatch = dispatch_of(source, [np.ones((4, 8), "f4"), np.full((6, 8), 7, "f4")], lanes=32)
    robust = replace(dispatch.kernel, robust=frozenset({"buffers", "buffers2", "matrices"}))
    found = run_lowered(device, replace(dispatch, kernel=robust))
    np.testing.assert_array_equal(found.array(1), np.repeat([[1], [1], [1], [1], [0], [0]], 8, axis=1))
