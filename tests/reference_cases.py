"""Shaders that between them use every instruction of the reference executor, for real devices to run too."""

import re
import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np

from spirv_tools import run_tool
from tracetool.spirv import grammar
from tracetool.trace.build import build_dispatch, glsl_shader
from tracetool.trace.model import Kernel, Shader

EXTENSIONS = """
    EXT_shader_explicit_arithmetic_types EXT_spirv_intrinsics KHR_memory_scope_semantics KHR_cooperative_matrix
    KHR_shader_subgroup_vote KHR_shader_subgroup_ballot KHR_shader_subgroup_arithmetic KHR_shader_subgroup_shuffle
    KHR_shader_subgroup_shuffle_relative KHR_shader_subgroup_clustered KHR_shader_subgroup_quad
    KHR_shader_subgroup_rotate EXT_integer_dot_product EXT_shader_atomic_float EXT_shader_atomic_float2
    EXT_scalar_block_layout EXT_expect_assume EXT_buffer_reference2 EXT_shader_subgroup_extended_types_float16
"""
HEADER = "#version 460\n" + "".join(f"#extension GL_{name} : require\n" for name in EXTENSIONS.split())
GROUPS, WIDTH = 4, 64
COUNT = GROUPS * WIDTH
TYPES = {"float": "f4", "float16_t": "f2", "double": "f8", "int": "i4", "uint": "u4"}
TYPES |= {f"{sign}int{8 * size}_t": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 8)}


def shader(source, *arrays, groups=1, width=1, expected=None, **state):
    """A dispatch of `source`, whose binding N is `arrays[N]`."""
    kernel = Kernel(glsl_shader(f"{HEADER}layout(local_size_x = {width}) in;\n{source}"), **state)
    return build_dispatch(kernel, (groups, 1, 1), arrays, expected)


def intrinsic(op, signature):
    """Declares a GLSL function for an instruction that the language has no word for."""
    if op.startswith("Op"):
        return f"spirv_instruction(id = {grammar.opcode(op).number}) {signature};"
    number = next(number for number, name in grammar.extended_names("GLSL.std.450").items() if name == op)
    return f'spirv_instruction(set = "GLSL.std.450", id = {number}) {signature};'


@dataclass(frozen=True)
class Table:
    """Each line of `rows` gives one row of the output: an expression, after any statements.

    They see three random numbers x, y and z, the vectors p and q, the matrix m, and the invocation's number i.
    """

    type: str
    rows: str
    declarations: str = ""
    subgroups: bool = False

    @property
    def lines(self):
        return [line.strip() for line in re.split(r"\n| ¦ ", self.rows) if line.strip()]

    @cache  # noqa: B019
    def dispatch(self, lanes=8):
        dtype = np.dtype(TYPES[self.type])
        rng = np.random.default_rng(zlib.crc32(self.rows.encode()))
        if dtype.kind == "f":
            inputs = (rng.standard_normal(3 * COUNT) * rng.choice([0.1, 1, 1, 3], 3 * COUNT)).astype(dtype)
        else:
            limits = np.iinfo(dtype)
            inputs = rng.integers(limits.min, limits.max, 3 * COUNT, dtype, endpoint=True)
            inputs[rng.integers(0, inputs.size, 96)] = np.resize(np.array([0, 1, 2, limits.max, limits.min], dtype), 96)
        vector = f"{dtype.kind}{8 * dtype.itemsize}"
        body = ""
        for row, line in enumerate(self.lines):
            statements, _, expression = line.rpartition(";")
            body += f"{{ {statements}; o[{row * COUNT} + i] = T({expression}); }}\n"
        matrix = f"{vector}mat3 m = {vector}mat3(p, q.zxy, p.yzx * q) + {vector}mat3(40);" * (dtype.kind == "f")
        source = f"""
            #define T {self.type}
            #define V {vector}vec3
            layout(binding = 0) readonly buffer In {{ T a[]; }};
            layout(binding = 1) buffer Out {{ T o[]; }};
            {self.declarations}
            void main() {{
                const uint i = gl_GlobalInvocationID.x, local = gl_LocalInvocationIndex;
                const T x = a[i], y = a[i + {COUNT}], z = a[i + {2 * COUNT}];
                const V p = V(x, y, z), q = V(a[i ^ 1], a[i ^ 2], a[i ^ 3]);
                {matrix}
                {body}
            }}"""
        state = {"subgroup_size": lanes, "full_subgroups": True} if self.subgroups else {}
        outputs = np.zeros((len(self.lines), COUNT), dtype)
        return shader(source, inputs, outputs, groups=GROUPS, width=WIDTH, **state)


RELATIONS = ["Equal", "NotEqual", "LessThan", "LessThanEqual", "GreaterThan", "GreaterThanEqual"]
COMPARISONS = [f"OpF{order}{relation}" for order in ("Ord", "Unord") for relation in RELATIONS]
FLOAT_INTRINSICS = "".join(
    [
        *(intrinsic(op, f"bool {op}(T a, T b)") for op in COMPARISONS),
        *(intrinsic(op, f"T {op}(T a, T b)") for op in ("OpFRem", "NMin", "NMax")),
        intrinsic("NClamp", "T NClamp(T a, T b, T c)"),
    ]
)
FLOATS = f"""
    x + y ¦ x - y ¦ x * y ¦ x / y ¦ -x ¦ x * y + z ¦ fma(x, y, z) ¦ (x + y) + z - (x - z) ¦ x * (y + z) * y
    precise T r = x * y + z; r
    mod(x, T(1.5)) ¦ OpFRem(x, T(1.5)) ¦ abs(x) ¦ sign(x) ¦ floor(x) ¦ ceil(x) ¦ trunc(x) ¦ round(x) ¦ roundEven(x)
    fract(x) ¦ min(x, y) ¦ max(x, y) ¦ clamp(x, T(-1), T(0.5)) ¦ NMin(x, y) ¦ NMax(x, y) ¦ NClamp(x, T(0), T(1))
    mix(x, y, z) ¦ step(x, y) ¦ smoothstep(T(-1), T(2), x) ¦ sqrt(abs(x)) ¦ inversesqrt(abs(x) + T(0.01))
    T w; T f = modf(x, w); f + w * T(2)
    int e; T f = frexp(x, e); f + T(e)
    ldexp(x, int(i % 7) - 3) ¦ isnan(x) ¦ isinf(x) ¦ int(x * T(9)) ¦ uint(abs(x) * T(9)) ¦ T(int(i) - 99) ¦ i * 77u
    float16_t(x) ¦ float(x) ¦ double(x) ¦ x < y ? x : z
    {" ¦ ".join(f"{op}(floor(x), floor(y))" for op in COMPARISONS)}
    dot(p, q) ¦ length(p) ¦ distance(p, q) ¦ normalize(p).y ¦ cross(p, q).x ¦ faceforward(p, q, p.zxy).z ¦ (p * x).y
    reflect(p, normalize(q)).x ¦ refract(normalize(p), normalize(q), T(0.5)).y
    (m * p).x ¦ (p * m).y ¦ (m * transpose(m))[1][2] ¦ (m * x)[2][0] ¦ outerProduct(p, q)[1][0]
    determinant(m / T(16)) ¦ inverse(m / T(16))[1][1]
"""
FUNCTIONS = """
    sin(x) ¦ cos(x) ¦ tan(x / T(12)) ¦ asin(x / T(16)) ¦ acos(x / T(16)) ¦ atan(x) ¦ atan(x, y)
    sinh(x / T(2)) ¦ cosh(x / T(2)) ¦ tanh(x) ¦ asinh(abs(x)) ¦ acosh(abs(x) + T(1.5)) ¦ atanh(x / T(16))
    exp(x / T(2)) ¦ exp2(x) ¦ log(abs(x) + T(0.01)) ¦ log2(abs(x) + T(0.01)) ¦ pow(abs(x) + T(0.5), y / T(4))
    radians(x) ¦ degrees(x) ¦ x / (T(1) + exp(-x / T(2)))
"""
PACKING = """
    unpackHalf2x16(packHalf2x16(p.xy)).y ¦ QuantizeToF16(x) ¦ sin(x * 100) ¦ exp(x * 8) ¦ tanh(x * 8)
    unpackSnorm4x8(packSnorm4x8(p.xyzx)).z ¦ unpackUnorm4x8(packUnorm4x8(p.xyzx)).y
    unpackSnorm2x16(packSnorm2x16(p.xy)).x ¦ unpackUnorm2x16(packUnorm2x16(p.xy)).y
    packDouble2x32(unpackDouble2x32(double(x))) ¦ uintBitsToFloat(floatBitsToUint(x * y))
    uint w = uint(float16BitsToUint16(float16_t(x * y))) << 16 | 7u; uint16BitsToFloat16(uint16_t(w >> 16))
    mediump float a = x, b = y; mediump float r = a * b + a; r
"""
INTEGERS = """
    x + y ¦ x - y ¦ x * y ¦ -x ¦ x / (y >> 2 & T(62) | T(1)) ¦ x % (y >> 2 & T(62) | T(1)) ¦ x & y ¦ x | y ¦ x ^ y ¦ ~x
    x << (i & 7) ¦ x >> (i & 7) ¦ min(x, y) ¦ max(x, y) ¦ clamp(x, T(3), T(100)) ¦ x < y ¦ x <= y ¦ x > y ¦ x >= y
    x == y ¦ x != y ¦ int8_t(x) ¦ uint8_t(x) ¦ int16_t(x) ¦ uint(x) ¦ int64_t(x) >> 3 ¦ uint64_t(x) >> 3
"""
SIGNED = INTEGERS + "abs(x) ¦ sign(x) ¦ OpSRem(x, y >> 2 & T(62) | T(1))"
WORDS = """
    bitfieldInsert(x, y, int(i & 15), int(i >> 4)) ¦ bitfieldExtract(x, int(i & 15), int(i >> 4))
    bitfieldExtract(int(x), int(i & 15), int(i >> 4)) ¦ bitfieldReverse(x) ¦ bitCount(x) ¦ findLSB(x) ¦ findMSB(x)
    findMSB(int(x)) ¦ pack32(unpack8(x).wzyx) ¦ unpack32(pack64(p.xy) * 3ul).y ¦ unpack16(x).y
    uint c; uaddCarry(x, y, c) + c * 5
    uint c; usubBorrow(x, y, c) + c * 5
    uint h, l; umulExtended(x, y, h, l); h ^ l
    int h, l; imulExtended(int(x), int(y), h, l); h ^ l
    dotPacked4x8EXT(x, y) ¦ dotPacked4x8EXT(int(x), int(y)) ¦ dotPacked4x8EXT(int(x), y)
    dotEXT(unpack8(x), unpack8(y))
    dotPacked4x8AccSatEXT(x, y, z) ¦ dotPacked4x8AccSatEXT(int(x), int(y), int(z))
    dotPacked4x8AccSatEXT(int(x), y, int(z))
    bool a = x > y, b = y > z; uint(a && b) + 2 * uint(a || b) + 4 * uint(a == b) + 8 * uint(a != b) + 16 * uint(!a)
    any(lessThan(p, q)) ¦ all(lessThan(p, q)) ¦ mix(p, q, lessThan(p, q)).z ¦ a.length() ¦ (p + q)[i % 3]
    V v = p; v[i % 3] = 7; v.x + v.y * 3 + v.z * 5
    assumeEXT(i < 9999); expectEXT(x, 1u)
"""
CONTROL = """
    uint s = 0; for (uint k = 0; k < x % 9; k++) { if (k == y % 5) continue; if (k == z % 11) break; s += k * y; }; s
    uint s = 1; switch (x % 6) { case 0: s += 2; case 1: s *= 3; break; case 4: s = y; default: s += 7; }; s
    uint s = x % 50, n = 0; do { for (uint k = 0; k < s % 4; k++) n += s; s /= 2; } while (s > 0); n
    early(x, y) ¦ (x > y && early(y, z) > 9) ¦ counter += x; bump(); bump(); counter
    uint t[5] = uint[](x, y, z, 1, 2); t[x % 5] += 9; t[y % 5] * t[z % 5]
    uint big[600]; for (uint k = 0; k < 600; k++) big[k] = k * x; big[y % 600]
    Pair s[2] = Pair[](Pair(x, p), Pair(y, q)); swap(s[0], s[1]); s[i & 1].v[i % 3] + s[0].n
    const uint t[4] = uint[](3, 1, 4, 15); t[x & 3]
    tile[local] = x; flags[local] = x > y; memoryBarrierShared(); barrier(); flags[local ^ 9] ? tile[63 - local] : 0
    gl_NumWorkGroups.x + gl_WorkGroupID.x * 8 + gl_LocalInvocationID.x * 64
"""
CONTROL_DECLARATIONS = """
    struct Pair { uint n; uvec3 v; };
    shared uint tile[64];
    shared bool flags[64];
    uint counter = 3;
    void bump() { counter = counter * 3 + 1; }
    void swap(inout Pair a, inout Pair b) { Pair t = a; a = b; b = t; }
    uint early(uint a, uint b) { for (uint k = 0; k < 8; k++) { if ((a >> k & 3) == 0) return k; b += a; } return b; }
"""


def _folds(names):
    kinds = ("subgroup{}(x)", "subgroupInclusive{}(x)", "subgroupClustered{}(x, 4)")
    rows = [kind.format(name) for name in names for kind in kinds]
    rows += [f"T r = T(0); if (y > z) r = subgroup{name}(x); r" for name in names]
    return "\n".join([*rows, "subgroupExclusiveAdd(x)", ""])


SUBGROUP_WORDS = """
    subgroupMin(int(x)) ¦ subgroupExclusiveMax(int(x)) ¦ subgroupExclusiveAnd(x) ¦ subgroupExclusiveMin(x)
    subgroupAnd(x > y / 9) ¦ subgroupOr(x < y / 9) ¦ subgroupXor(x > y) ¦ subgroupAll(x > y / 9)
    subgroupAny(x < y / 9)
    subgroupAllEqual(i / 12) ¦ subgroupAllEqual(float(i / 12)) ¦ subgroupBroadcast(x, 3) ¦ subgroupShuffle(x, y & 7)
    uint r = 0; if (y > z) r = subgroupBroadcastFirst(x) + uint(subgroupElect()) + subgroupBallot(true).x; r
    subgroupShuffleXor(p, 5).y ¦ subgroupQuadBroadcast(x, 2) ¦ subgroupQuadSwapVertical(x) ¦ subgroupRotate(x, 3)
    uint r = subgroupShuffleUp(x, 2); gl_SubgroupInvocationID < 2 ? 0 : r
    uint r = subgroupShuffleDown(x, 2); gl_SubgroupInvocationID + 2 < gl_SubgroupSize ? r : 0
    subgroupClusteredRotate(x, 1, 4) ¦ subgroupInverseBallot(uvec4(0x5a)) ¦ subgroupBallotBitExtract(uvec4(x), i & 7)
    subgroupBallotBitCount(subgroupBallot(x > y)) ¦ subgroupBallotExclusiveBitCount(subgroupBallot(x > y))
    subgroupBallotInclusiveBitCount(subgroupBallot(x > y)) ¦ subgroupBallotFindLSB(subgroupBallot(x > y) | 16)
    subgroupBallotFindMSB(subgroupBallot(x > y) | 1) ¦ gl_SubgroupID + 16 * gl_NumSubgroups
    gl_SubgroupEqMask.x ^ gl_SubgroupLtMask.x * 3 ^ gl_SubgroupGeMask.x * 5 ^ gl_SubgroupGtMask.x * 7
    gl_SubgroupLeMask.x
"""
_RELAXED = "gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed"


def _atomics(calls, cell="cells"):
    start = f"barrier(); {cell}[local] = z; barrier();"
    return "".join(f"{start} {call.format(f'{cell}[local % 5]')}; barrier(); {cell}[local]\n" for call in calls)


def _atomic_intrinsic(op, *operands):
    parameters = ", ".join(["spirv_by_reference uint p", "uint scope", "uint semantics", *operands])
    return intrinsic(op, f"uint {op}({parameters})")


ATOMICS = _atomics(
    [
        *(f"atomic{name}({{}}, x)" for name in ("Add", "Min", "Max", "And", "Or", "Xor")),
        "atomicExchange(cells[local], x)",
        "atomicCompSwap(cells[local], x > y ? z : x, y)",
        f"atomicStore(cells[local], atomicLoad(cells[local], {_RELAXED}) + x, {_RELAXED})",
        "OpAtomicISub({}, 2, 0, x)",
        "OpAtomicIIncrement({}, 2, 0)",
        "OpAtomicIDecrement({}, 2, 0)",
    ]
)
ATOMIC_DECLARATIONS = "shared T cells[64];" + _atomic_intrinsic("OpAtomicISub", "uint v")
ATOMIC_DECLARATIONS += _atomic_intrinsic("OpAtomicIIncrement") + _atomic_intrinsic("OpAtomicIDecrement")

TABLES = {
    "f32": Table("float", FLOATS, FLOAT_INTRINSICS),
    "f16": Table("float16_t", FLOATS, FLOAT_INTRINSICS),
    "f64": Table("double", FLOATS, FLOAT_INTRINSICS),
    "f32 functions": Table("float", FUNCTIONS + PACKING, intrinsic("OpQuantizeToF16", "T QuantizeToF16(T a)")),
    "f16 functions": Table("float16_t", FUNCTIONS),
    **{
        name: Table(name, INTEGERS)
        if name[0] == "u"
        else Table(name, SIGNED, intrinsic("OpSRem", "T OpSRem(T a, T b)"))
        for name in TYPES
        if "int" in name
    },
    "words": Table("uint", WORDS),
    "control": Table("uint", CONTROL, CONTROL_DECLARATIONS),
    "subgroup words": Table(
        "uint", _folds(["Add", "Mul", "Min", "Max", "And", "Or", "Xor"]) + SUBGROUP_WORDS, "", True
    ),
    "subgroup floats": Table("float", _folds(["Add", "Mul", "Min", "Max"]), subgroups=True),
    "atomics": Table("uint", ATOMICS, ATOMIC_DECLARATIONS),
    "signed atomics": Table("int", _atomics(["atomicMin({}, x)", "atomicMax({}, x)"]), "shared T cells[64];"),
    "float atomics": Table(
        "float", _atomics([f"atomic{name}({{}}, x)" for name in ("Add", "Min", "Max")]), "shared T cells[64];"
    ),
}

ASSEMBLY = """
    OpCapability Shader
    OpCapability Int64
    OpCapability VariablePointers
    OpCapability PhysicalStorageBufferAddresses
    OpCapability ReplicatedCompositesEXT
    OpExtension "SPV_EXT_replicated_composites"
    %glsl = OpExtInstImport "GLSL.std.450"
    OpMemoryModel PhysicalStorageBuffer64 GLSL450
    OpEntryPoint GLCompute %main "main" %in %out %id
    OpExecutionMode %main LocalSize 8 1 1
    OpDecorate %id BuiltIn LocalInvocationIndex
    OpDecorate %words ArrayStride 4
    OpDecorate %word_pointer ArrayStride 4
    OpDecorate %block Block
    OpMemberDecorate %block 0 Offset 0
    OpDecorate %in DescriptorSet 0
    OpDecorate %in Binding 0
    OpDecorate %out DescriptorSet 0
    OpDecorate %out Binding 1
    %void = OpTypeVoid
    %bool = OpTypeBool
    %u32 = OpTypeInt 32 0
    %u64 = OpTypeInt 64 0
    %f32 = OpTypeFloat 32
    %pair = OpTypeVector %u32 2
    %parts = OpTypeStruct %f32 %f32
    %twin = OpTypeStruct %f32 %f32
    %words = OpTypeRuntimeArray %u32
    %block = OpTypeStruct %words
    %block_pointer = OpTypePointer StorageBuffer %block
    %word_pointer = OpTypePointer StorageBuffer %u32
    %id_pointer = OpTypePointer Input %u32
    %float_pointer = OpTypePointer Function %f32
    %int_pointer = OpTypePointer Function %u32
    %address = OpTypePointer PhysicalStorageBuffer %u32
    %procedure = OpTypeFunction %void
    %0 = OpConstant %u32 0
    %1 = OpConstant %u32 1
    %8 = OpConstant %u32 8
    %quarter = OpConstant %f32 0.25
    %in = OpVariable %block_pointer StorageBuffer
    %out = OpVariable %block_pointer StorageBuffer
    %id = OpVariable %id_pointer Input
    %main = OpFunction %void None %procedure
    %start = OpLabel
    %whole = OpVariable %float_pointer Function
    %exponent = OpVariable %int_pointer Function
    %i = OpLoad %u32 %id
    %odd = OpBitwiseAnd %u32 %i %1
    %is_odd = OpIEqual %bool %odd %1
    %first = OpInBoundsAccessChain %word_pointer %in %0 %0
    %mine = OpPtrAccessChain %word_pointer %first %i
    %target0 = OpAccessChain %word_pointer %out %0 %i
    OpCopyMemory %target0 %mine
    %either = OpSelect %word_pointer %is_odd %mine %first
    %x = OpLoad %u32 %either
    %nothing = OpUndef %pair
    %half = OpCompositeInsert %pair %x %nothing 0
    %both = OpCompositeInsert %pair %i %half 1
    %changed = OpVectorInsertDynamic %pair %both %8 %odd
    %copy = OpCopyObject %pair %changed
    %alike = OpCompositeConstructReplicateEXT %pair %x
    %sum = OpIAdd %pair %copy %alike
    %result1 = OpCompositeExtract %u32 %sum 0
    %target1 = OpPtrAccessChain %word_pointer %target0 %8
    OpStore %target1 %result1
    %number = OpConvertUToF %f32 %x
    %real = OpFMul %f32 %number %quarter
    %split = OpExtInst %parts %glsl ModfStruct %real
    %same = OpCopyLogical %twin %split
    %fraction = OpCompositeExtract %f32 %same 0
    %again = OpExtInst %f32 %glsl Modf %real %whole
    %mantissa = OpExtInst %f32 %glsl Frexp %real %exponent
    %two = OpFAdd %f32 %fraction %again
    %three = OpFAdd %f32 %two %mantissa
    %result2 = OpBitcast %u32 %three
    %target2 = OpPtrAccessChain %word_pointer %target1 %8
    OpStore %target2 %result2
    %wide = OpUConvert %u64 %x
    %pointer = OpConvertUToPtr %address %wide
    %back = OpConvertPtrToU %u64 %pointer
    %result3 = OpUConvert %u32 %back
    %target3 = OpPtrAccessChain %word_pointer %target2 %8
    OpStore %target3 %result3
    %equal = OpPtrEqual %bool %mine %either
    %unequal = OpPtrNotEqual %bool %mine %first
    %distance = OpPtrDiff %u32 %mine %first
    %some = OpSelect %u32 %equal %distance %8
    %result4 = OpSelect %u32 %unequal %some %x
    %target4 = OpPtrAccessChain %word_pointer %target3 %8
    OpStore %target4 %result4
    OpReturn
    OpFunctionEnd
"""


def assembly():
    """What glslang never emits."""
    code = run_tool("spirv-as", ASSEMBLY.encode(), "--target-env", "vulkan1.2")
    arrays = [np.arange(11, 35, 3, dtype=np.uint32), np.zeros((5, 8), np.uint32)]
    return build_dispatch(Kernel(Shader(code)), (1, 1, 1), arrays)


def matrices():
    source = """
        layout(binding = 0) readonly buffer In { uvec4 packed[]; };
        layout(binding = 1) buffer Out { float o[]; };
        void main() {
            coopmat<float16_t, gl_ScopeSubgroup, 8, 8, gl_MatrixUseA> a;
            coopmat<float16_t, gl_ScopeSubgroup, 8, 8, gl_MatrixUseB> b;
            coopMatLoad(a, packed, gl_SubgroupID, 2, gl_CooperativeMatrixLayoutColumnMajor);
            coopMatLoad(b, packed, 3, 0, gl_CooperativeMatrixLayoutRowMajor);
            coopmat<float, gl_ScopeSubgroup, 8, 8, gl_MatrixUseAccumulator> c =
                coopmat<float, gl_ScopeSubgroup, 8, 8, gl_MatrixUseAccumulator>(0.3);
            c = coopMatMulAdd(a, b, c) * 1.7;
            for (int k = 0; k < c.length(); k++) if (c[k] < 0) c[k] *= 0.1;
            coopMatStore(c, o, gl_SubgroupID * 8, 16, gl_CooperativeMatrixLayoutRowMajor);
        }"""
    inputs = np.random.default_rng(1).standard_normal(128).astype(np.float16)
    return shader(source, inputs, np.zeros((8, 16), np.float32), width=16, subgroup_size=8, full_subgroups=True)
