import pytest

from spirv_tools import assembled, compiled, run_tool
from support import gemm
from tracetool.errors import TraceError
from tracetool.spirv.module import Module
from tracetool.spirv.reflect import reflect


def reflected(source):
    """Optimizing changes how pointers travel, and must change nothing that is reflected."""
    code = compiled(source)
    plain, optimized = (reflect(Module.parse(each), "main", {}) for each in (code, run_tool("spirv-opt", code, "-O")))
    assert accesses(plain) == accesses(optimized)
    return plain


def accesses(reflection):
    return {each.binding: f"{each.type} {'r' * each.reads}{'w' * each.writes}".strip() for each in reflection.resources}


def test_bindings():
    reflection = reflected("""
        layout(binding = 0) buffer Unused { float unused[]; };
        layout(binding = 1) buffer In { f16vec4 a[]; } many[3];
        layout(binding = 2) buffer Words { uint words[]; };
        layout(binding = 2) buffer Floats { float floats[]; };
        layout(binding = 3) uniform U { int scale; };
        layout(binding = 4) buffer Count { uint count; };
        layout(binding = 5) buffer Sized { double sized[]; };
        layout(binding = 6, r32f) uniform image2D picture;
        layout(binding = 7, set = 2) buffer Mixed { float16_t d; int8_t q; } blocks[];
        float fetch(uint n) { return many[n].a[0].x; }
        void main() {
            floats[atomicAdd(count, 1)] = fetch(words[0]) * scale * sized.length() * blocks[scale].d * blocks[0].q;
            imageStore(picture, ivec2(0), vec4(0));
        }""")
    assert accesses(reflection) == {
        1: "f16 r",
        2: "f32 rw",
        3: "s32 r",
        4: "u32 rw",
        5: "f64",
        6: "None w",
        7: "None r",
    }
    assert [each.count for each in reflection.resources] == [3, 1, 1, 1, 1, 1, None]
    assert [each.kind for each in reflection.resources if each.kind != "storage"] == ["uniform", "storage image"]
    assert reflection.resource(0, 2).name == "floats"
    assert reflection.resource(2, 7)


def test_a_matrix_gives_its_type_to_the_buffer():
    reflection = reflected("""
        layout(binding = 0) buffer A { uvec4 a[]; };
        layout(binding = 1) buffer D { uvec4 d[]; };
        void main() {
            coopmat<int8_t, gl_ScopeSubgroup, 16, 32, gl_MatrixUseA> x;
            coopMatLoad(x, a, 0, 2, 0);
            coopmat<int, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator> c = coopMatMulAdd(
                x, coopmat<uint8_t, gl_ScopeSubgroup, 32, 8, gl_MatrixUseB>(1),
                coopmat<int, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>(0),
                gl_MatrixOperandsSaturatingAccumulation);
            coopMatStore(c, d, 0, 2, 0);
        }""")
    assert accesses(reflection) == {0: "s8 r", 1: "s32 w"}
    assert [str(each) for each in reflection.products] == ["16×8×32 s8·u8+s32→s32 saturating"]


def test_shapes_are_specialized():
    reflection = gemm(32, 32, 32, inputs="bf16", tile=(16, 8, 32), lanes=32).kernel.reflection
    assert [str(each) for each in reflection.products] == ["16×8×32 bf16·bf16+f32→f32"]
    shapes = {each.use: (each.rows, each.columns) for each in reflection.matrices}
    assert shapes == {"A": (16, 32), "B": (32, 8), "accumulator": (16, 8)}


def test_a_decode_function_uses_no_device_address():
    reflection = reflected("""
        layout(binding = 0) buffer A { uint8_t a[]; };
        layout(binding = 1) buffer D { float16_t d[]; };
        layout(buffer_reference, buffer_reference_align = 2) buffer Block { float16_t scale; };
        float16_t decode(const in Block block, const in uint at[2], const in uint within[2]) { return block.scale; }
        void main() {
            coopmat<float16_t, gl_ScopeWorkgroup, 32, 32, gl_MatrixUseAccumulator> x;
            tensorLayoutNV<2> shape = setTensorLayoutDimensionNV(createTensorLayoutNV(2), 32, 32);
            coopMatLoadTensorNV(x, a, 0, shape, decode);
            coopMatStoreTensorNV(x, d, 0, shape);
        }""")
    assert accesses(reflection) == {0: "u8 r", 1: "f16 w"}
    assert not reflection.reads_addresses


def test_cooperative_vectors():
    reflection = reflected("""
        layout(binding = 0) buffer W { uint weights[]; };
        layout(binding = 1) buffer B { uint bias[]; };
        layout(binding = 2) buffer D { uint d[]; };
        void main() {
            coopvecNV<float16_t, 8> x = coopvecNV<float16_t, 8>(1), y;
            coopVecMatMulAddNV(y, x, gl_ComponentTypeFloatE4M3NV, weights, 0, gl_ComponentTypeFloatE4M3NV, bias, 0,
                gl_ComponentTypeFloat16NV, 8, 8, gl_CooperativeVectorMatrixLayoutInferencingOptimalNV, false, 0);
            coopVecStoreNV(y, d, 0);
        }""")
    assert accesses(reflection) == {0: "e4m3 r", 1: "f16 r", 2: "f16 w"}


def test_device_addresses():
    reflection = reflected("""
        layout(buffer_reference) buffer Out { float16_t values[]; };
        layout(push_constant) uniform P { uint64_t address; };
        void main() { Out(address).values[0] = 1.0hf; }""")
    assert (reflection.reads_addresses, reflection.writes_addresses) == (False, True)
    assert reflection.addressed_type.name == "f16"


def test_pointers_are_followed_through_selects_calls_and_copies():
    module = assembled(
        """
        %block = OpTypeStruct %f32
        %to_block = OpTypePointer Uniform %block
        %to_f32 = OpTypePointer Uniform %f32
        %taking = OpTypeFunction %to_f32 %to_block
        %true = OpConstantTrue %bool
        """
        + "".join(f"%v{n} = OpVariable %to_block Uniform\n" for n in range(3)),
        """
        %either = OpSelect %to_block %true %v0 %v1
        %target = OpFunctionCall %to_f32 %first %either
        %source = OpAccessChain %to_f32 %v2 %zero
        OpCopyMemory %target %source""",
        annotations="OpDecorate %block BufferBlock\n" + "".join(f"OpDecorate %v{n} Binding {n}\n" for n in range(3)),
        functions="""
        %first = OpFunction %to_f32 None %taking
        %given = OpFunctionParameter %to_block
        %entry = OpLabel
        %member = OpAccessChain %to_f32 %given %zero
        OpReturnValue %member
        OpFunctionEnd""",
    )
    reflection = reflect(module, "main", {})
    assert accesses(reflection) == {0: "f32 w", 1: "f32 w", 2: "f32 r"}
    assert {each.kind for each in reflection.resources} == {"storage"}
    with pytest.raises(TraceError, match="no compute entry point 'gemm'; it has 'main'"):
        reflect(module, "gemm", {})
