"""Dispatches of cooperative vectors and cooperative matrix 2 on random numbers. Each recording is NumPy's result."""

from dataclasses import replace

import numpy as np

from support import glsl_kernel
from tracetool import CompareOptions, compare
from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.reflection_model import OptimalShape
from tracetool.trace.build import build_dispatch
from tracetool.trace.data import InMemory
from tracetool.trace.model import OptimalMatrix

HEADER = """#version 460
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_nonuniform_qualifier : require
#define I gl_GlobalInvocationID.x
#define L gl_LocalInvocationIndex
#define half float16_t
"""
VECTORS = """#extension GL_NV_cooperative_vector : require
#define V coopvecNV
#define F16 gl_ComponentTypeFloat16NV
"""
MATRICES = """#extension GL_KHR_cooperative_matrix : require
#extension GL_NV_cooperative_matrix2 : require
#define ROWS gl_CooperativeMatrixLayoutRowMajor
#define C(type, rows, columns) coopmat<type, SCOPE, rows, columns, gl_MatrixUseAccumulator>
"""
GLSL_TYPES = {"float16": "half", "float32": "float", "int32": "int", "uint32": "uint", "int8": "int8_t"}
NUMBERS = {"f16": 0, "f32": 1, "s8": 3, "s32": 5, "e4m3": 1000491002, "e5m2": 1000491003}
LAYOUTS = ["rows", "columns", "inferencing", "training"]
LANES, GROUPS = 32, 3
COUNT = LANES * GROUPS
F16, F32 = np.float16, np.float32


def dispatch(header, body, arrays, expected=None, *, outside="", lanes=LANES, groups=1, size=None, **state):
    """The arrays are a[], b[] and so on. `body` is that of main, and `outside` stands before it."""
    buffers = "".join(
        f"layout(binding = {n}) buffer B{n} {{ {GLSL_TYPES.get(array.dtype.name, 'uint')} {'abcde'[n]}[]; }};\n"
        for n, array in enumerate(arrays)
    )
    source = f"{HEADER}{header}layout(local_size_x = {lanes}) in;\n{buffers}{outside}\nvoid main() {{ {body} }}"
    return build_dispatch(glsl_kernel(source, subgroup_size=size, **state), (groups, 1, 1), arrays, expected)


def vectors(body, arrays, expected=None, **more):
    return dispatch(VECTORS, body, arrays, expected, **more)


def matrices(body, arrays, expected=None, *, scope="Subgroup", size=32, **more):
    return dispatch(f"{MATRICES}#define SCOPE gl_Scope{scope}\n", body, arrays, expected, size=size, **more)


def normal(seed, *shape, type=F16):
    return np.random.default_rng(seed).standard_normal(shape).astype(type)


def wide(array):
    return array.astype(np.float64)


def padded(array, columns):
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, columns - array.shape[-1])])


def with_room(matrix):
    """A matrix as a trace holds an optimal one, with room for any driver's layout."""
    return padded(matrix.ravel(), 4 * 64 * 64)


def described(work, binding, matrix, layout, type=None):
    type = ELEMENT_TYPES[type or {"float16": "f16", "float32": "f32"}[matrix.dtype.name]]
    memories = list(work.memories)
    optimal = OptimalMatrix(0, memories[binding].size, OptimalShape(*matrix.shape, type, layout))
    memories[binding] = replace(memories[binding], optimal=(optimal,))
    return replace(work, memories=tuple(memories))


def judged(work, outputs=None):
    return compare(work, work.recording if outputs is None else outputs, CompareOptions(against="reference"))


def spoiled(work):
    """The recording, with one element wrong by more than any rounding explains."""
    index = max(work.recording)
    values = work.array(index).ravel().copy()
    place = np.abs(wide(values)).argmax()
    values[place] = values[place] / 4
    return work.recording | {index: InMemory(values)}


def float_layer(type, layout, transposed=False, rows=40, columns=24):
    """y = Wx + b"""
    x, bias = normal(1, COUNT, columns), normal(2, rows)
    weights = normal(3, rows, columns, type=ELEMENT_TYPES[type].dtype)
    y = (wide(x) @ wide(weights).T + bias).astype(F16)
    stored = weights.T if transposed or layout == "columns" else weights
    is_optimal = layout in LAYOUTS[2:]
    body = f"""V<half, {columns}> x; V<half, {rows}> y;
        coopVecLoadNV(x, a, I * {2 * columns});
        coopVecMatMulAddNV(y, x, {NUMBERS[type]}, b, 0, {NUMBERS[type]}, c, 0, F16, {rows}, {columns},
                           {LAYOUTS.index(layout)}, {str(transposed).lower()}, {2 * stored.shape[1]});
        coopVecStoreNV(y, d, I * {2 * rows});"""
    arrays = [x, with_room(stored).view(np.uint32) if is_optimal else stored, bias, np.zeros_like(y)]
    work = vectors(body, arrays, {3: y}, groups=GROUPS)
    return described(work, 1, stored, layout, type) if is_optimal else work


def quantized_layer():
    """Its input has been computed, so that rounding may tip it, and some of it saturates."""
    x, rng = normal(1, COUNT, 32, type=F32), np.random.default_rng(2)
    weights, bias = rng.integers(-128, 128, (16, 32), np.int8), rng.integers(-9999, 9999, 16, np.int32)
    y = (np.clip(np.rint(x * F32(70.3)), -128, 127) @ wide(weights).T + bias).astype(np.int32)
    body = """V<float, 32> x; V<int, 16> y;
        coopVecLoadNV(x, a, I * 128);
        coopVecMatMulAddNV(y, x * 70.3, 3, b, 0, 3, c, 0, 5, 16, 32, 0, false, 32);
        coopVecStoreNV(y, d, I * 64);"""
    return vectors(body, [x, weights, bias, np.zeros_like(y)], {3: y}, groups=GROUPS)


def materials():
    """Lanes differ in their matrix, and some leave early. Then come the transcendental functions."""
    x, weights = normal(1, COUNT, 16), normal(2, 5, 16, 16) / F16(4)
    chosen = np.arange(COUNT) % 7
    y = np.einsum("lmk,lk->lm", wide(weights)[chosen % 5], wide(x))
    y = np.where(chosen[:, None] < 5, np.tanh(y) + np.log(np.exp(np.arctan(y)) + 1), 0).astype(F16)
    body = """if (I % 7 >= 5) return;
        V<half, 16> x, y;
        coopVecLoadNV(x, a, I * 32);
        coopVecMatMulNV(y, x, F16, b, I % 7 * 512, F16, 16, 16, 0, false, 32);
        coopVecStoreNV(tanh(y) + log(exp(atan(y)) + V<half, 16>(1)), c, I * 32);"""
    return vectors(body, [x, weights, np.zeros_like(y)], {2: y}, groups=GROUPS)


def through_addresses():
    x, weights = normal(1, LANES, 16), normal(2, 16, 16)
    y = (wide(x) @ wide(weights).T).astype(F16)
    outside = """layout(buffer_reference) buffer Halves { half values[]; };
        layout(push_constant) uniform Pointers { Halves inputs, weights, outputs; };"""
    body = """V<half, 16> x, y;
        coopVecLoadNV(x, inputs.values, I * 32);
        coopVecMatMulNV(y, x, F16, weights.values, 0, F16, 16, 16, 0, false, 32);
        coopVecStoreNV(y, outputs.values, I * 32);"""
    work, addresses = (
        vectors(body, [x, weights, np.zeros_like(y)], {0: x, 1: weights, 2: y}, outside=outside),
        [1 << 20, 2 << 20, 3 << 20],
    )
    memories = tuple(replace(each, address=at) for each, at in zip(work.memories, addresses, strict=True))
    return replace(work, memories=memories, push_constants=np.array(addresses, np.uint64).tobytes())


def nested_arrays():
    """The vector lies in a later member of an array of buffers, and passes through shared uvec4."""
    x = normal(1, 2, 8 + LANES * 8)
    y = padded(np.roll(x[1, 8:].reshape(LANES, 8)[:, :5], -1, axis=0), 8)
    outside = """layout(binding = 0) buffer Parts { uvec4 skipped[34]; uint words[]; } nested[1];
        shared uvec4 exchange[32];"""
    body = """V<half, 5> x;
        exchange[L] = uvec4(0);
        coopVecLoadNV(x, nested[gl_WorkGroupID.x].words, L * 16);
        coopVecStoreNV(x, exchange, L * 16);
        barrier();
        V<half, 8> y;
        coopVecLoadNV(y, exchange, (L + 1) % 32 * 16);
        coopVecStoreNV(y, b, L * 16);"""
    return vectors(body, [x, np.ones_like(y)], {1: y}, outside=outside)


def gradient(type):
    """Two outer products and a sum, added to what was there. Only a few terms in f16 have a useful bound."""
    every = 24 if type is F16 else 1
    x, y, start = normal(1, COUNT, 8), normal(2, COUNT, 24), normal(3, 5, 24, type=type)
    total = (start + 2 * wide(x[::every, :5]).T @ wide(y[::every])).astype(type)
    sums = padded(wide(x[::every, :5]).sum(axis=0), 8).astype(type)
    name = np.dtype(type).name
    body = f"""if (I % {every} != 0) return;
        V<half, 5> x; V<half, 24> y;
        coopVecLoadNV(x, a, I * 16);
        coopVecLoadNV(y, b, I * 48);
        for (int n = 0; n < 2; ++n) coopVecOuterProductAccumulateNV(x, y, d, 0, 0, 3, {int(type is F32)});
        coopVecReduceSumAccumulateNV(V<{GLSL_TYPES[name]}, 5>(x), c, 0);"""
    arrays = [x, y, np.zeros_like(sums), with_room(start)]
    return described(vectors(body, arrays, {2: sums, 3: with_room(total)}, groups=GROUPS), 3, start, "training")


def softmax(scope, size=16, lanes=32, subgroup=32):
    """Reductions and per-element operations, whose functions use push constants and a global variable."""
    count = GROUPS * (lanes // subgroup if scope == "Subgroup" else 1)
    x = normal(1, count, size, size, type=F32)
    scores = np.where(np.tri(size, dtype=bool), wide(x) * 0.5, -np.inf)
    powers = np.exp(scores - scores.max(axis=2, keepdims=True))
    y = (powers / powers.sum(axis=2, keepdims=True)).astype(F32)
    outside = """float scale;
        float larger(const in float x, const in float y) { return max(x, y); }
        float add(const in float x, const in float y) { return x + y; }
        float mask(const in uint row, const in uint column, const in float x) {
            if (column > row) return -1.0 / 0.0;
            return x * scale;
        }
        float power(const in uint row, const in uint column, const in float x, const in float top) {
            return exp(x - top);
        }"""
    own = f"I / {subgroup}" if scope == "Subgroup" else "gl_WorkGroupID.x"
    body = f"""C(float, {size}, {size}) x, top, sum;
        scale = 0.5;
        coopMatLoad(x, a, {own} * {size * size}, {size}, ROWS);
        coopMatPerElementNV(x, x, mask);
        coopMatReduceNV(top, x, gl_CooperativeMatrixReduceRowNV, larger);
        coopMatPerElementNV(x, x, power, top);
        coopMatReduceNV(sum, x, gl_CooperativeMatrixReduceRowNV, add);
        coopMatStore(x / sum, b, {own} * {size * size}, {size}, ROWS);"""
    more = {"outside": outside, "scope": scope, "lanes": lanes, "groups": GROUPS, "size": subgroup}
    return matrices(body, [x, np.zeros_like(y)], {1: y}, **more)


def norms(size=16, subgroup=32):
    """A reduction whose function is several instructions, and whose result is stored by a per-element function."""
    x = normal(1, size, size, type=F32)
    y = np.sqrt((wide(x) ** 2).sum(axis=0)).astype(F32)
    outside = """float hypotenuse(const in float x, const in float y) { return sqrt(x * x + y * y); }
        float put(const in uint row, const in uint column, const in float x) {
            if (row == 3) b[column] = x;
            return x;
        }"""
    body = f"""C(float, {size}, {size}) x;
        coopMatLoad(x, a, 0, {size}, ROWS);
        coopMatReduceNV(x, x, gl_CooperativeMatrixReduceColumnNV, hypotenuse);
        coopMatPerElementNV(x, x, put);"""
    return matrices(body, [x, np.zeros_like(y)], {1: y}, outside=outside, lanes=subgroup, size=subgroup)


def quantized_product(m=45, n=70, k=80, tile=32):
    """A GEMM with ragged edges, whose A is decoded through a table in shared memory and a cast of its pointer."""
    down, across = -(-m // tile), -(-n // tile)
    codes = np.random.default_rng(1).integers(0, 16, (m, k), np.uint32)
    table, b = normal(2, 16), normal(3, n, k)
    blocks = (codes.reshape(m, -1, 8) << np.arange(0, 32, 4, np.uint32)).sum(axis=2, dtype=np.uint32)
    d = (wide(table)[codes] @ wide(b).T).astype(F32)
    outside = """layout(buffer_reference, buffer_reference_align = 4) buffer Block { uint word; };
        layout(buffer_reference, buffer_reference_align = 2) buffer Parts { uint16_t parts[2]; };
        shared half table[16];
        half decode(const in Block block, const in uint place[2], const in uint within[2]) {
            return table[uint(Parts(block).parts[within[1] / 4]) >> 4 * (within[1] % 4) & 15];
        }"""
    body = f"""if (L < 16) table[L] = c[L];
        barrier();
        tensorLayoutNV<2, 1> blocks = setTensorLayoutBlockSizeNV(createTensorLayoutNV(2, 1), 1, 8);
        blocks = setTensorLayoutDimensionNV(blocks, {m}, {k});
        const tensorLayoutNV<2, 1> right = setTensorLayoutDimensionNV(createTensorLayoutNV(2, 1), {n}, {k});
        const tensorLayoutNV<2, 1> result = setTensorLayoutDimensionNV(createTensorLayoutNV(2, 1), {m}, {n});
        const uint row = gl_WorkGroupID.x / {across} * {tile}, column = gl_WorkGroupID.x % {across} * {tile};
        C(float, {tile}, {tile}) sum = C(float, {tile}, {tile})(0);
        for (uint at = 0; at < {k}; at += 32) {{
            coopmat<half, SCOPE, {tile}, 32, gl_MatrixUseA> x;
            coopmat<half, SCOPE, 32, {tile}, gl_MatrixUseB> y;
            coopMatLoadTensorNV(x, a, 0, sliceTensorLayoutNV(blocks, row, {tile}, at, 32), decode);
            coopMatLoadTensorNV(y, b, 0, sliceTensorLayoutNV(right, column, {tile}, at, 32),
                                createTensorViewNV(2, false, 1, 0));
            sum = coopMatMulAdd(x, y, sum);
        }}
        coopMatStoreTensorNV(sum, d, 0, sliceTensorLayoutNV(result, row, {tile}, column, {tile}));"""
    arrays = [blocks, b, table, np.zeros_like(d)]
    return matrices(body, arrays, {3: d}, outside=outside, scope="Workgroup", lanes=128, groups=down * across)


VECTOR_CASES = {
    **{f"f16-{layout}": lambda layout=layout: float_layer("f16", layout) for layout in LAYOUTS},
    "f16-transposed": lambda: float_layer("f16", "training", transposed=True),
    "f16-deep": lambda: float_layer("f16", "inferencing", rows=8, columns=256),
    "e4m3": lambda: float_layer("e4m3", "inferencing"),
    "e5m2": lambda: float_layer("e5m2", "training"),
    "quantized": quantized_layer,
    "materials": materials,
    "addresses": through_addresses,
    "nested": nested_arrays,
    "gradient-f16": lambda: gradient(F16),
    "gradient-f32": lambda: gradient(F32),
}
MATRIX_CASES = {
    "softmax-subgroup": lambda: softmax("Subgroup", lanes=64),
    "softmax-workgroup": lambda: softmax("Workgroup", size=32, lanes=128),
    "norms": norms,
    "quantized-product": quantized_product,
}
CASES = VECTOR_CASES | MATRIX_CASES
