"""A dispatch or more for each newer extension. Each has NumPy's result as its recording."""

import ml_dtypes
import numpy as np

from support import glsl_kernel
from tracetool.trace.build import build_dispatch

F16, F32, U32 = np.float16, np.float32, np.uint32
TYPES = {
    **{"float16": "float16_t", "float32": "float", "float64": "double", "bfloat16": "bfloat16_t"},
    **{"float8_e4m3fn": "floate4m3_t", "float8_e5m2": "floate5m2_t"},
}
COMMON = "EXT_shader_explicit_arithmetic_types KHR_memory_scope_semantics EXT_scalar_block_layout"
MATRICES = """
    #define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, gl_MatrixUse##use>
    #define ROWS gl_CooperativeMatrixLayoutRowMajor
"""


def numbers(shape, dtype, seed=0, low=-3, high=4):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def case(extensions, body, inputs, expected, *, prelude="", lanes=8, size=None, constants=None):
    """The inputs are the arrays a, b and c, and the output is d. `i` is the invocation's index."""
    arrays = [*inputs, np.zeros_like(expected)]
    source = "#version 460\n" + "".join(f"#extension GL_{each} : enable\n" for each in f"{COMMON} {extensions}".split())
    source += f"layout(local_size_x = {size or lanes}) in;\n{MATRICES}"
    for binding, (name, array) in enumerate(zip([*"abc"[: len(inputs)], "d"], arrays, strict=True)):
        type = TYPES.get(array.dtype.name, f"{array.dtype.name}_t")
        source += f"layout(binding = {binding}) buffer Buffer{binding} {{ {type} {name}[]; }};\n"
    source += f"{prelude}\nvoid main() {{ uint i = gl_LocalInvocationIndex;\n{body}\n}}\n"
    kernel = glsl_kernel(source, constants, subgroup_size=lanes)
    return build_dispatch(kernel, (1, 1, 1), arrays, {len(inputs): np.ascontiguousarray(expected)})


MAINTENANCE = "KHR_cooperative_matrix EXT_cooperative_matrix_maintenance1"


def transpose(source=F16, result=F16):
    a = numbers((16, 32), source, high=100)
    names = [TYPES.get(np.dtype(each).name, f"{np.dtype(each).name}_t") for each in (source, result)]
    body = f"""
        Matrix({names[0]}, 16, 32, Accumulator) m; Matrix({names[1]}, 32, 16, B) t;
        coopMatLoad(m, a, 0, 32, ROWS); coopMatTransposeEXT(t, m); coopMatStore(t, d, 0, 16, ROWS);"""
    return case(MAINTENANCE, body, [a], a.T.astype(result), lanes=32)


def change_of_use():
    a, b = numbers((16, 16), F16), numbers((16, 16), F16, 1)
    body = """
        Matrix(float16_t, 16, 16, A) x; Matrix(float16_t, 16, 16, B) y;
        coopMatLoad(x, a, 0, 16, ROWS); coopMatLoad(y, b, 0, 16, ROWS);
        Matrix(float, 16, 16, Accumulator) sum = coopMatMulAdd(x, y, Matrix(float, 16, 16, Accumulator)(x));
        sum = coopMatMulAdd(Matrix(float16_t, 16, 16, A)(sum), y, Matrix(float, 16, 16, Accumulator)(y));
        coopMatStore(sum, d, 0, 16, ROWS);"""
    x, y = a.astype(F32), b.astype(F32)
    return case(MAINTENANCE, body, [a, b], (x @ y + x) @ y + y, lanes=32)


def reduce_and_map():
    a = numbers((16, 16), F32, high=50)
    prelude = """
        float larger(const in float x, const in float y) { return max(x, y); }
        float shifted(const in uint row, const in uint column, const in float x) { return x + float(column); }"""
    body = """
        Matrix(float, 16, 16, Accumulator) m, r; coopMatLoad(m, a, 0, 16, ROWS);
        coopMatReduceEXT(r, m, gl_CooperativeMatrixReduceRowEXT, larger);
        coopMatPerElementEXT(m, r, shifted); coopMatStore(m, d, 0, 16, ROWS);"""
    return case(MAINTENANCE, body, [a], a.max(1, keepdims=True) + np.arange(16, dtype=F32), prelude=prelude, lanes=32)


def coordinates(use="Accumulator"):
    a = numbers((16, 16), F16)
    body = f"""
        Matrix(float16_t, 16, 16, {use}) m; coopMatLoad(m, a, 0, 16, ROWS);
        for (int k = 0; k < m.length(); k++) {{
            uvec2 at = coopMatGetCoordinateEXT(m, k);
            d[at.y * 16 + at.x] = float(m[k]) + float(at.x);
        }}"""
    return case(MAINTENANCE, body, [a], (a + np.arange(16, dtype=F32)[:, None]).T, lanes=32)


def decode_vector(count=4, error=0):
    a = numbers((16, 32), np.uint8, low=0, high=200)
    vector = f"f16vec{count}" if count <= 4 else f"vector<float16_t, {count}>"
    prelude = f"""
        layout(buffer_reference, buffer_reference_align = 1) buffer Block {{ uint8_t codes[8]; }};
        float16_t one(const in Block block, const in uint at[2], const in uint within[2]) {{
            return float16_t(block.codes[within[1]]) * 0.5hf;
        }}
        {vector} several(const in Block block, const in uint at[2], const in uint within[2]) {{
            {vector} found;
            for (uint k = 0; k < {count}; k++) found[k] = float16_t(block.codes[within[1] + k] + {error}) * 0.5hf;
            return found;
        }}"""
    body = """
        tensorLayoutNV<2> blocks = setTensorLayoutBlockSizeNV(createTensorLayoutNV(2), 1, 8);
        blocks = setTensorLayoutDimensionNV(blocks, 16, 32);
        Matrix(float16_t, 16, 32, A) m;
        coopMatLoadTensorNV(m, a, 0, blocks, one, several); coopMatStore(m, d, 0, 32, ROWS);"""
    extensions = "KHR_cooperative_matrix NV_cooperative_matrix2 NV_cooperative_matrix_decode_vector"
    extensions += " EXT_buffer_reference EXT_long_vector"
    return case(extensions, body, [a], (a / 2).astype(F16), prelude=prelude, lanes=32)


def mixed_dot(first=F16, result=F32, second=None, values=numbers):
    count = 4 // np.dtype(first).itemsize
    a, b, c = values((8, count), first), values((8, count), second or first, 1), values(8, result, 2)
    x, y, sum = (TYPES[each.dtype.name] for each in (a, b, c))
    vectors = {"float16_t": "f16vec2", "bfloat16_t": "bf16vec2", "floate4m3_t": "fe4m3vec4", "floate5m2_t": "fe5m2vec4"}
    capability = 6915 if count == 4 else 6914 if first != F16 else 6912 if result == F32 else 6913
    opcode = 6918 if count == 4 else 6916 if result == F32 else 6917
    prelude = f"""
        spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [{capability}],
                          id = {opcode}) {sum} dotAdd({vectors[x]} x, {vectors[y]} y, {sum} z);"""
    left, right = (", ".join(f"{name}[{count} * i + {k}]" for k in range(count)) for name in "ab")
    body = f"d[i] = dotAdd({vectors[x]}({left}), {vectors[y]}({right}), c[i]);"
    expected = ((a.astype(float) * b.astype(float)).sum(1) + c.astype(float)).astype(result)
    extensions = "EXT_spirv_intrinsics EXT_bfloat16 EXT_float_e4m3 EXT_float_e5m2"
    return case(extensions, body, [a, b, c], expected, prelude=prelude)


MICROSCALING = "EXT_float_e2m1 EXT_float_e2m3 EXT_float_e3m2 EXT_float_ue8m0 EXT_float_mxint8 EXT_long_vector"
MINIFLOATS = {"e2m1": (4, "float4_e2m1fn"), "e2m3": (6, "float6_e2m3fn"), "e3m2": (6, "float6_e3m2fn")}


def _decoded(codes, name):
    return codes.astype(np.uint8).view(getattr(ml_dtypes, MINIFLOATS[name][1])).astype(F32)


def minifloat_fields(name, result=F32):
    bits, _ = MINIFLOATS[name]
    a = np.arange(256).astype(np.uint8)
    body = f"""
        for (uint k = i; k < 256; k += 8)
            d[k] = {TYPES[np.dtype(result).name]}(bitcastExtractf{name}EXT(a[k], k % 3));"""
    expected = _decoded(a >> a % 3 & (1 << bits) - 1, name).astype(result)
    return case(f"{MICROSCALING} EXT_bfloat16", body, [a], expected)


def minifloat_vectors(name):
    """Sixteen are unpacked, converted, and packed again the other way round."""
    bits, _ = MINIFLOATS[name]
    codes, words = numbers((8, 16), np.uint8, low=0, high=1 << bits), bits // 2

    def packed(codes):
        return np.packbits(np.unpackbits(codes[..., None], -1, bits, "little"), bitorder="little").view(U32)

    body = f"""
        uvec{words} bits;
        for (uint k = 0; k < {words}; k++) bits[k] = a[{words} * i + k];
        vector<float{name}_t, 16> codes = unpackFloat16xf{name}EXT(bits), turned;
        vector<float, 16> values = vector<float, 16>(codes);
        for (uint k = 0; k < 16; k++) {{ d[16 * i + k] = floatBitsToUint(values[k]); turned[k] = codes[15 - k]; }}
        bits = packFloat16xf{name}EXT(turned);
        for (uint k = 0; k < {words}; k++) d[128 + {words} * i + k] = bits[k];"""
    expected = np.concatenate([_decoded(codes, name).ravel().view(U32), packed(codes[:, ::-1])])
    return case(MICROSCALING, body, [packed(codes)], expected)


def scales():
    a = np.arange(1, 257).astype(np.uint8)
    a[[127, 254, 255]] = 1
    prelude = "layout(binding = 0) buffer Scales { floatue8m0_t scale[]; }; const floate2m1_t HALF = floate2m1_t(0.5);"
    body = """
        for (uint k = i; k < 256; k += 8) {
            d[k] = float(scale[k]);
            d[256 + k] = float(uintBitsToFloatmxint8EXT(a[k])) * float(HALF);
        }"""
    expected = np.concatenate([a.view(ml_dtypes.float8_e8m0fnu).astype(F32), a.view(np.int8).astype(F32) / 128])
    return case(MICROSCALING, body, [a], expected, prelude=prelude)


def wide_indexes():
    a = numbers(24, U32, low=0, high=99)
    body = "d[uint64_t(i)] = uint64_t(a[uint64_t(i) * 3ul]) + (uint64_t(a.length64()) << 32);"
    expected = a[::3].astype(np.uint64) + (24 << 32)
    return case("EXT_shader_64bit_indexing", body, [a], expected, prelude="#pragma shader_64bit_indexing")


def split_barrier(before="s[i] = a[i];", between="float own = a[i] * 2;", after="d[i] = own + s[31 - i];"):
    a = numbers(32, F32)
    body = f"{before} controlBarrierArrive(); {between} controlBarrierWait(); {after}"
    return case("EXT_split_barrier", body, [a], 2 * a + a[::-1], prelude="shared float s[32];", size=32)


def long_vectors(length=7, *, is_specialized=False):
    a, b = numbers((8, length), F32), numbers((8, length), F32, 1)
    prelude = f"""
        {"layout(constant_id = 0) const int N = 5;" if is_specialized else f"const int N = {length};"}
        #define Vector vector<float, N>
        layout(binding = 0, scalar) buffer Rows {{ vector<float, {length}> rows[]; }};
        shared Vector exchanged[8];
        Vector scaled(Vector v, float by) {{ return v * by; }}"""
    body = f"""
        Vector x, y;
        vector<float, {length}> row = rows[i];
        for (int k = 0; k < N; k++) {{ x[k] = row[k]; y[k] = b[N * i + k]; }}
        exchanged[i] = y;
        barrier();
        Vector z = mix(scaled(x, 2), abs(exchanged[7 - i]) + Vector(1), lessThan(x, y)) + dot(x, y);
        z += Vector(vector<int, N>(subgroupAdd(x)) << 1) + float(any(equal(x, y)));
        for (int k = 0; k < N; k++) d[N * i + k] = z[k];"""
    expected = np.where(a < b, abs(b[::-1]) + 1, 2 * a) + (a * b).sum(1, keepdims=True)
    expected += 2 * a.sum(0) + (a == b).any(1, keepdims=True)
    constants = {0: length} if is_specialized else None
    extensions = "EXT_long_vector KHR_shader_subgroup_arithmetic"
    return case(extensions, body, [a, b], expected, prelude=prelude, constants=constants)


def long_vector_functions():
    a = np.random.default_rng(0).uniform(1, 4, (8, 2, 6)).astype(F32)
    prelude = """
        #define Vector vector<float, 6>
        struct Pair { Vector x, y; };
        layout(binding = 0, scalar) buffer Pairs { Pair pairs[]; };
        layout(binding = 1, scalar) buffer Results { Vector results[]; };"""
    body = """
        Pair pair = pairs[i];
        Vector x = pair.x, y = normalize(pair.y), whole;
        results[6 * i] = y * length(x) + distance(x, pair.y);
        results[6 * i + 1] = reflect(x, y);
        results[6 * i + 2] = faceforward(x, y, pair.y) + refract(normalize(x), y, 0.5);
        results[6 * i + 3] = modf(x, whole) - whole;
        vector<uint, 6> carry, bits = floatBitsToUint(x);
        uaddCarry(bits, vector<uint, 6>(0xC0000000u), carry);
        results[6 * i + 4] = Vector(carry);
        results[6 * i + 5] = Vector(x[3], x[2], x[1], vec2(x[5], 7), x[i % 6]);"""
    x, given = a[:, 0].astype(float), a[:, 1].astype(float)

    def norm(v):
        return np.linalg.norm(v, axis=1, keepdims=True)

    y, unit = given / norm(given), x / norm(x)
    cosine = (unit * y).sum(1, keepdims=True)
    rows = [
        y * norm(x) + norm(x - given),
        x - 2 * (x * y).sum(1, keepdims=True) * y,
        -x + unit / 2 - (cosine / 2 + np.sqrt(1 - (1 - cosine**2) / 4)) * y,
        x - 2 * np.floor(x),
        x >= 2,
        np.column_stack([x[:, [3, 2, 1, 5]], np.full(8, 7), x[np.arange(8), np.arange(8) % 6]]),
    ]
    return case("EXT_long_vector", body, [a], np.stack(rows, 1).astype(F32), prelude=prelude)


QCOM = "KHR_cooperative_matrix QCOM_cooperative_matrix_conversion"


def lane_arrays(lanes=64, rows=64, columns=32):
    """Each lane gives a row of A, packed, and a column of B, and takes half of its row of the product."""
    a, b = numbers((lanes, 16), F16), numbers((lanes, 16), F16, 1)
    body = f"""
        float16_t row[16], column[16]; uint words[8]; float sums[{columns}], part[{columns // 2}];
        for (int k = 0; k < 16; k++) {{ row[k] = a[16 * i + k]; column[k] = b[16 * i + k]; }}
        bitcastQCOM(row, words);
        Matrix(float16_t, {rows}, 16, A) x; Matrix(float16_t, 16, {columns}, B) y;
        vectorToCoopmatQCOM(words, x); vectorToCoopmatQCOM(column, y);
        coopmatToVectorQCOM(coopMatMulAdd(x, y, Matrix(float, {rows}, {columns}, Accumulator)(1)), sums);
        extractSubArrayQCOM(sums, {columns // 2}, part);
        if (i < {rows}) for (int k = 0; k < {columns // 2}; k++) d[{columns // 2} * i + k] = part[k];"""
    product = a[:rows].astype(F32) @ b[:columns].T.astype(F32) + 1
    return case(QCOM, body, [a, b], product[:, columns // 2 :], lanes=lanes)


def columns_of_bytes():
    a = numbers((32, 16), np.int8, low=-100, high=100)
    body = """
        Matrix(int8_t, 32, 16, B) m; uint words[8];
        coopMatLoad(m, a, 0, 16, ROWS); coopmatToVectorQCOM(m, words);
        if (i < 16) for (int k = 0; k < 8; k++) d[8 * i + k] = words[k];"""
    return case(QCOM, body, [a], np.ascontiguousarray(a.T).view(U32), lanes=32)


def nv_matrices(kind="f", inputs=F16, result=F32, size=(16, 8, 16)):
    m, n, k = size
    a, b, c = numbers((m, k), inputs), numbers((n, k), inputs, 1), numbers((m, n), result, 2)
    narrow, wide = 8 * a.itemsize, 8 * c.itemsize
    body = f"""
        {kind}coopmatNV<{narrow}, gl_ScopeSubgroup, {m}, {k}> x;
        {kind}coopmatNV<{narrow}, gl_ScopeSubgroup, {k}, {n}> y;
        {kind}coopmatNV<{wide}, gl_ScopeSubgroup, {m}, {n}> z;
        coopMatLoadNV(x, a, 0, {k}, false); coopMatLoadNV(y, b, 0, {k}, true); coopMatLoadNV(z, c, 0, {n}, false);
        z = coopMatMulAddNV(x, y, z);
        for (int e = 0; e < z.length(); e++) z[e] = z[e] + z[e];
        coopMatStoreNV(z, d, 0, {m}, true);"""
    expected = 2 * (a.astype(int) @ b.T.astype(int) + c.astype(int)).T
    extensions = "NV_cooperative_matrix NV_integer_cooperative_matrix"
    return case(extensions, body, [a, b, c], expected.astype(result), lanes=32)


def legacy_subgroups(lanes=8):
    a = numbers(lanes, U32, low=0, high=50)
    body = """
        d[i] = uint(ballotARB(a[i] % 2 == 1)) + readInvocationARB(a[i], 3) + readFirstInvocationARB(a[i]);
        d[i] += uint(anyInvocationARB(a[i] == a[2])) + 2 * uint(allInvocationsARB(a[i] < a[2]));"""
    expected = np.full(lanes, (a % 2) @ (1 << np.arange(lanes)) + a[3] + a[0] + 1, U32)
    return case("ARB_shader_ballot ARB_shader_group_vote ARB_gpu_shader_int64", body, [a], expected, lanes=lanes)


E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
CASES = {
    "transpose": transpose,
    "transpose f32 to f16": lambda: transpose(F32, F16),
    "transpose to s8": lambda: transpose(np.int32, np.int8),
    "change of use": change_of_use,
    "reduce and map": reduce_and_map,
    "coordinates": coordinates,
    "coordinates of A": lambda: coordinates("A"),
    "decode 4": decode_vector,
    "decode 8": lambda: decode_vector(8),
    "dot f16 f32": mixed_dot,
    "dot f16 f16": lambda: mixed_dot(F16, F16),
    "dot bf16 f32": lambda: mixed_dot(BF16),
    "dot bf16 bf16": lambda: mixed_dot(BF16, BF16),
    "dot fp8": lambda: mixed_dot(E4M3, F32, E5M2),
    "e2m1 fields": lambda: minifloat_fields("e2m1", F16),
    "e2m3 fields": lambda: minifloat_fields("e2m3"),
    "e3m2 fields": lambda: minifloat_fields("e3m2", BF16),
    "e2m1 vectors": lambda: minifloat_vectors("e2m1"),
    "e3m2 vectors": lambda: minifloat_vectors("e3m2"),
    "e8m0 and mxint8": scales,
    "64-bit indexing": wide_indexes,
    "split barrier": split_barrier,
    "vectors of 7": long_vectors,
    "vectors of 1": lambda: long_vectors(1),
    "vectors of a specialized 20": lambda: long_vectors(20, is_specialized=True),
    "vector functions": long_vector_functions,
    "lane arrays": lane_arrays,
    "lane arrays, fewer rows": lambda: lane_arrays(32, 16, 16),
    "columns of bytes": columns_of_bytes,
    "NV f16 f32": nv_matrices,
    "NV, one type in two roles": lambda: nv_matrices("f", F16, F16, (16, 8, 8)),
    "NV s8": lambda: nv_matrices("i", np.int8, np.int32, (16, 16, 32)),
    "legacy subgroups": legacy_subgroups,
    "legacy subgroups of 16": lambda: legacy_subgroups(16),
}
