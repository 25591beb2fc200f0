"""Cooperative matrix 2, lowered: against NumPy, and against the reference on generated tensor accesses."""

from dataclasses import replace

import numpy as np
import pytest

from lowering.checks import run_lowered, whole_numbers
from nvidia.cases import F16, F32, matrices
from spirv_tools import run_tool
from tracetool.reference import evaluate
from tracetool.trace.model import Shader

SCOPES = [("Workgroup", 128, 32), ("Workgroup", 24, 8), ("Subgroup", 32, 32), ("Subgroup", 8, 8), ("Subgroup", 4, 4)]
"""With the invocations and the subgroup size. One matrix of each has them all."""
USES = "#define A(t, r, c) coopmat<t, SCOPE, r, c, gl_MatrixUseA>\n#define B(t, r, c) coopmat<t, SCOPE, r, c, 1>\n"


def crowded(spare):
    """A declaration and a statement that leave so many of lavapipe's 32,768 bytes of shared memory."""
    return f"shared uint ballast[{(32768 - spare) // 4}];", "ballast[L] = L; barrier(); if (ballast[1] != 1) return;"


def lowered(device, body, arrays, scope=SCOPES[0], outside="", spare=None):
    (name, lanes, size), (declared, used) = scope, crowded(spare) if spare else ("", "")
    work = matrices(used + body, arrays, scope=name, lanes=lanes, size=size, outside=USES + declared + outside)
    return work, run_lowered(device, work)


@pytest.mark.parametrize(("scope", "spare"), [*zip(SCOPES, [2560, None, 1280, 512, None], strict=True)])
def test_a_chain_of_products_with_changes_of_use(lavapipe, scope, spare):
    x, y = whole_numbers((16, 24), F16, 1, -1, 2), whole_numbers((24, 8), F16, 2)
    body = """A(half, 16, 24) x; B(half, 24, 8) y; B(half, 8, 16) turned;
        coopMatLoad(x, a, 0, 24, ROWS);
        coopMatLoad(y, b, 0, 8, ROWS);
        C(float, 16, 8) sum = coopMatMulAdd(x, y, C(float, 16, 8)(1));
        coopMatTransposeNV(turned, C(half, 16, 8)(sum));
        coopMatStore(coopMatMulAdd(A(half, 16, 8)(-sum), turned, C(float, 16, 16)(0)), c, 0, 16, ROWS);"""
    _, run = lowered(lavapipe, body, [x, y, np.zeros((16, 16), F32)], scope, spare=spare)
    total = x.astype(F32) @ y + 1
    np.testing.assert_array_equal(run.array(2), -total @ total.T)


@pytest.mark.parametrize(("scope", "spare"), [*zip(SCOPES, [512, None, 640, 256, None], strict=True)])
def test_reductions_into_other_sizes(lavapipe, scope, spare):
    x = whole_numbers((12, 16), np.int32, 1, -999, 999)
    outside = "int add(const in int x, const in int y) { return x + y; }"
    expected = {
        "Row": np.broadcast_to(x.sum(1, keepdims=True), (12, 4)),
        "Column": np.broadcast_to(x.sum(0), (8, 16)),
        "RowAndColumn": np.full((4, 8), x.sum()),
        "2x2": x.reshape(6, 2, 8, 2).sum((1, 3)),
    }
    body = "C(int, 12, 16) x; coopMatLoad(x, a, 0, 16, ROWS);"
    for place, (mode, each) in enumerate(expected.items()):
        body += f"""{{ C(int, {len(each)}, {each.shape[1]}) y;
            coopMatReduceNV(y, x, gl_CooperativeMatrixReduce{mode}NV, add);
            coopMatStore(y, b, {place * 256}, 16, ROWS); }}"""
    _, run = lowered(lavapipe, body, [x, np.zeros((4, 16, 16), np.int32)], scope, outside, spare)
    for found, each in zip(run.array(1), expected.values(), strict=True):
        np.testing.assert_array_equal(found[: len(each), : each.shape[1]], each)


@pytest.mark.parametrize("size", [32, 8, 4])
def test_subgroups_that_part_beside_matrices_of_the_workgroup(lavapipe, size):
    x = whole_numbers((3, 8, 8), F32)
    outside = "float add(const in float x, const in float y) { return x + y; }"
    body = f"""coopmat<float, gl_ScopeSubgroup, 8, 8, 2> own;
        coopMatLoad(own, a, L / {size} * 64, 8, ROWS);
        for (uint n = 0; n < L / {size}; n++) coopMatReduceNV(own, own, gl_CooperativeMatrixReduceRowNV, add);
        C(float, 24, 8) whole;
        coopMatLoad(whole, a, 0, 8, ROWS);
        coopMatReduceNV(whole, whole, gl_CooperativeMatrixReduceColumnNV, add);
        coopMatStore(own, b, L / {size} * 64, 8, ROWS);
        coopMatStore(whole, c, 0, 8, ROWS);"""
    _, run = lowered(lavapipe, body, [x, 0 * x, 0 * x], ("Workgroup", 3 * size, size), outside)
    rows = np.broadcast_to(x.sum(2, keepdims=True), x.shape)
    np.testing.assert_array_equal(run.array(1), [x[0], rows[1], 8 * rows[2]])
    np.testing.assert_array_equal(run.array(2), np.broadcast_to(x.sum((0, 1)), x.shape))


def random_tensor(rng, clamp, *, is_store):
    """The arguments of an access of 8×12 elements within 4,096. No two elements of a store lie in one place."""
    spans = [[96], [8, 12], [12, 8], [2, 4, 12], [2, 3, 4, 4], [2, 2, 2, 3, 4]][rng.integers(6)]
    count = len(spans)
    extents = [rng.integers(1, span + 2) if clamp else span + 1 for span in spans]
    offsets = [rng.integers(-2 * span, span) // (1 + is_store * count) if clamp else rng.integers(2) for span in spans]

    def listed(*columns):
        return ", ".join(str(each) for row in zip(*columns, strict=True) for each in row)

    layout = f"setTensorLayoutDimensionNV(createTensorLayoutNV({count}, {clamp}), {listed(extents)})"
    if rng.integers(2):
        strides = np.cumprod([2, *extents[:-1]])
        layout = f"setTensorLayoutStrideNV({layout}, {listed(strides)})"
    layout = f"sliceTensorLayoutNV(setTensorLayoutClampValueNV({layout}, 0x4321), {listed(offsets, spans)})"
    kind = rng.integers(3)
    if kind == 0:
        return layout
    sides = spans if kind == 1 else [[4, 24], [3, 8, 4]][rng.integers(2)]
    view = (
        f"createTensorViewNV({len(sides)}, {'true' if kind == 2 else 'false'}, {listed(rng.permutation(len(sides)))})"
    )
    if kind == 2:
        view = f"setTensorViewDimensionsNV({view}, {listed(sides)})"
        if not is_store and rng.integers(2):
            view = f"setTensorViewStrideNV({view}, {listed(rng.integers(0, 9, len(sides)))})"
    if rng.integers(2):
        view = f"setTensorViewClipNV({view}, {rng.integers(3)}, {rng.integers(3, 9)}, {rng.integers(3)}, 7)"
    return f"{layout}, {view}"


@pytest.mark.parametrize("seed", range(5))
def test_generated_tensor_accesses_equal_the_reference(lavapipe, seed):
    rng, (type, dtype) = (
        np.random.default_rng(seed),
        [("half", F16), ("uint", np.uint32), ("int8_t", np.int8)][seed % 3],
    )
    body = f"C({type}, 8, 12) x;"
    for clamp in range(5):
        body += f"""x = C({type}, 8, 12)(77);
            coopMatLoadTensorNV(x, a, 16, {random_tensor(rng, clamp, is_store=False)});
            coopMatStore(x, b, {128 * clamp}, 16, ROWS);
            coopMatStoreTensorNV(x, c, {4096 * clamp}, {random_tensor(rng, clamp, is_store=True)});"""
    arrays = [whole_numbers(4112, dtype, seed, 1, 127), np.zeros(5 * 128, dtype), np.zeros(5 * 4096, dtype)]
    work, run = lowered(lavapipe, body, arrays, SCOPES[seed % 5])
    expected = work.with_recording(evaluate(work).outputs, None)
    assert run.array(2).any()
    for binding in (1, 2):
        np.testing.assert_array_equal(run.array(binding), expected.array(binding))


@pytest.mark.parametrize("item", ["uvec4", "half", "uint8_t"])
def test_tensors_in_shared_memory_of_another_type(lavapipe, item):
    x = whole_numbers((8, 16), F16, 1, -99, 99)
    body = """const tensorLayoutNV<2> tile = setTensorLayoutDimensionNV(createTensorLayoutNV(2), 8, 16);
        const tensorLayoutNV<2> turned = setTensorLayoutDimensionNV(createTensorLayoutNV(2), 16, 8);
        C(half, 8, 16) x;
        coopMatLoadTensorNV(x, a, 0, tile);
        coopMatStoreTensorNV(x, tiles[gl_NumWorkGroups.x], 16, turned, createTensorViewNV(2, false, 1, 0));
        barrier();
        coopMatLoadTensorNV(x, tiles[1], 16, tile);
        coopMatStoreTensorNV(x, b, 0, tile);"""
    _, run = lowered(lavapipe, body, [x, 0 * x], outside=f"shared {item} tiles[2][272];")
    np.testing.assert_array_equal(run.array(1).ravel(), x.T.ravel())


def test_a_loop_of_loads_on_a_driver_that_runs_code_for_no_lane(old_lavapipe):
    x = whole_numbers((3, 32, 32), F16)
    body = """const tensorLayoutNV<2> tile = setTensorLayoutDimensionNV(createTensorLayoutNV(2), 32, 32);
        C(float, 32, 32) sum = C(float, 32, 32)(0);
        for (uint n = 0; n < gl_WorkGroupID.x; n++) {
            A(half, 32, 32) x; B(half, 32, 32) y;
            coopMatLoadTensorNV(x, a, 1024 * n, tile);
            coopMatLoadTensorNV(y, a, 2048, tile);
            sum = coopMatMulAdd(x, y, sum);
        }
        coopMatStoreTensorNV(sum, b, 1024 * gl_WorkGroupID.x, tile);"""
    work = matrices(body, [x, np.ones((2, 32, 32), F32)], scope="Workgroup", lanes=64, groups=2, outside=USES)
    np.testing.assert_array_equal(run_lowered(old_lavapipe, work).array(1), [0 * x[0], x[0] @ x[2]])


DECODER = """struct Quad { vec2 scales; uint8_t codes[4]; uint unused; };
    layout(buffer_reference, buffer_reference_align = 8) buffer Block { Quad quad; };
    layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float values[]; };
    layout(push_constant) uniform Pointers { Floats table, blocks; };
    float scale_of(Block block, uint row) { const Quad quad = block.quad; return quad.scales[row % 2]; }
    float decode(const in Block block, const in uint place[2], const in uint within[2]) {
        return scale_of(block, place[0]) * (CODE) + float(place[1]);
    }"""


@pytest.mark.parametrize(("has_addresses", "is_optimized"), [(False, True), (True, False)])
def test_one_decode_function_for_several_buffers(lavapipe, has_addresses, is_optimized):
    scales, codes = whole_numbers((2, 8, 2, 2), F32, 1), whole_numbers((2, 8, 2, 4), np.uint8, 2, 0, 256)
    words = np.concatenate([scales.view(np.uint32), codes.view(np.uint32), np.zeros((2, 8, 2, 1), np.uint32)], axis=3)
    table = np.arange(256, dtype=F32)[::-1] if has_addresses else np.arange(256, dtype=F32)
    code = "block.quad.codes[within[1]]"
    outside = DECODER.replace("CODE", f"table.values[uint({code})]" if has_addresses else f"float({code})")
    body = f"""tensorLayoutNV<2> tensor = setTensorLayoutBlockSizeNV(createTensorLayoutNV(2), 1, 4);
        tensor = setTensorLayoutDimensionNV(tensor, 8, 8);
        C(float, 8, 8) x, y;
        coopMatLoadTensorNV(x, a, 4, tensor, decode);
        coopMatLoadTensorNV(y, {"blocks.values" if has_addresses else "b"}, 0, tensor, decode);
        coopMatStore(x, d, 0, 8, ROWS);
        coopMatStore(y, d, 64, 8, ROWS);"""
    arrays = [np.pad(words[0].ravel(), (4, 0)), words[1], table.copy(), np.zeros((2, 8, 8), F32)]
    work = matrices(body, arrays, scope="Workgroup", outside=outside)
    if has_addresses:
        addresses = [None, 1 << 20, 2 << 20, None]
        memories = tuple(replace(each, address=at) for each, at in zip(work.memories, addresses, strict=True))
        work = replace(work, memories=memories, push_constants=np.array([2 << 20, 1 << 20], np.uint64).tobytes())
    if is_optimized:
        shader = Shader(run_tool("spirv-opt", work.kernel.shader.code, "-O"))
        work = replace(work, kernel=replace(work.kernel, shader=shader))
    chosen = scales[:, np.arange(8), :, np.arange(8) % 2].swapaxes(0, 1)
    expected = chosen[..., None] * table[codes] + np.arange(2)[:, None]
    np.testing.assert_array_equal(run_lowered(lavapipe, work).array(3), expected.reshape(2, 8, 8))


def test_a_decode_function_that_computes_with_its_address(lavapipe):
    x = whole_numbers(65, F32, 1, -99, 99)
    outside = """layout(buffer_reference, buffer_reference_align = 4) buffer Block { float value; };
        float decode(const in Block block, const in uint place[2], const in uint within[2]) {
            return Block(uint64_t(block) + 4).value - block.value;
        }"""
    body = """C(float, 8, 8) x;
        coopMatLoadTensorNV(x, a, 0, setTensorLayoutDimensionNV(createTensorLayoutNV(2), 8, 8), decode);
        coopMatStore(x, b, 0, 8, ROWS);"""
    _, run = lowered(lavapipe, body, [x, np.zeros(64, F32)], outside=outside)
    np.testing.assert_array_equal(run.array(1), np.diff(x))


def test_doubles_take_two_words_of_shared_memory(lavapipe):
    x = whole_numbers((8, 8), np.int32, 1, -(2**20), 2**20)
    body = """C(int, 8, 8) x; B(float, 8, 8) turned;
        coopMatLoad(x, a, 0, 8, ROWS);
        coopMatTransposeNV(turned, C(float, 8, 8)(x));
        coopMatStore(coopMatMulAdd(A(float, 8, 8)(C(float, 8, 8)(x)), turned, C(float, 8, 8)(0)), b, 0, 16, ROWS);"""
    work = matrices(body, [x, np.zeros(128, np.uint32)], scope="Workgroup", outside=USES)
    # glslang has no matrices of doubles.
    text = run_tool("spirv-dis", work.kernel.shader.code).replace(b"OpTypeFloat 32", b"OpTypeFloat 64")
    shader = Shader(run_tool("spirv-as", b"OpCapability Float64\n" + text))
    run = run_lowered(lavapipe, replace(work, kernel=replace(work.kernel, shader=shader)))
    np.testing.assert_array_equal(run.array(1).view(np.float64).reshape(8, 8), x.astype(np.int64) @ x.T)
