"""Modules that make no sense, and small ones that stand for enormous ones."""

import pytest

from spirv_tools import assembled, compiled
from tracetool import Kernel, Shader
from tracetool.errors import SpirvError
from tracetool.reference import evaluate
from tracetool.spirv.module import Module
from tracetool.spirv.reflect import private_size, reflect
from tracetool.trace.build import build_dispatch


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%x = OpFunctionCall %void %zero", "as a function"),
        ("%x = OpCopyObject %zero %zero", "as a type"),
        ("OpBranch %zero\n%next = OpLabel", "no block of the function"),
    ],
)
def test_an_id_of_the_wrong_kind_is_refused(body, message):
    with pytest.raises(SpirvError, match=message):
        reflect(assembled("", body), "main", {})


def calling(callees):
    """The entry point calls function 0, and function N calls `callees[N]`."""
    functions = ""
    for number, called in enumerate(callees):
        calls = "".join(f"%c{number}_{at} = OpFunctionCall %void %fn{each}\n" for at, each in enumerate(called))
        functions += f"%fn{number} = OpFunction %void None %procedure\n%l{number} = OpLabel\n{calls}"
        functions += "OpReturn\nOpFunctionEnd\n"
    return assembled("", "%call = OpFunctionCall %void %fn0", functions=functions)


def doubling(depth):
    return calling([*([number + 1] * 2 for number in range(depth)), []])


def test_calls_that_multiply_are_refused():
    assert reflect(doubling(16), "main", {}).workgroup_size == (1, 1, 1)
    with pytest.raises(SpirvError, match="with its calls inlined"):
        reflect(doubling(64), "main", {})


def test_a_long_chain_of_calls_is_read():
    assert reflect(calling([*([number + 1] for number in range(3000)), []]), "main", {}).resources == ()


@pytest.mark.parametrize("callees", [[[0]], [[1], [2], [1]]])
def test_recursion_is_refused(callees):
    with pytest.raises(SpirvError, match="is recursive"):
        reflect(calling(callees), "main", {})


def test_decoration_groups_that_multiply_are_refused():
    group = "".join(f"OpDecorate %group {name}\n" for name in ("Restrict", "Volatile", "Coherent", "Flat"))
    uses = f"OpGroupDecorate %group{' %zero' * 60_000}\n" * 5
    with pytest.raises(SpirvError, match="decoration groups"):
        assembled("", annotations=f"{group}%group = OpDecorationGroup\n{uses}").decorations(1)


def test_matrix_layouts_that_multiply_are_refused():
    declarations = "%one = OpConstant %u32 1\n%column = OpTypeVector %f32 2\n%a0 = OpTypeMatrix %column 2\n"
    declarations += "".join(f"%a{depth + 1} = OpTypeArray %a{depth} %one\n" for depth in range(200))
    declarations += f"%t = OpTypeStruct{' %a200' * 400}\n%p = OpTypePointer Workgroup %t\n%v = OpVariable %p Workgroup"
    strides = "".join(f"OpMemberDecorate %t {member} MatrixStride 8\n" for member in range(400))
    with pytest.raises(SpirvError, match="lays out over"):
        reflect(assembled(declarations, "%x = OpLoad %t %v", annotations=strides), "main", {})


@pytest.mark.parametrize(
    ("body", "status"), [("%x = OpAccessChain %p %v", "ok"), ("OpCopyMemory %v %w", "unsupported")]
)
def test_a_tree_of_empty_structs_is_not_walked(body, status):
    declarations = "%a0 = OpTypeStruct\n%b0 = OpTypeStruct\n"
    for depth in range(64):
        declarations += "".join(f"%{name}{depth + 1} = OpTypeStruct %a{depth} %b{depth}\n" for name in "ab")
    declarations += "%p = OpTypePointer Private %a64\n%v = OpVariable %p Private\n%w = OpVariable %p Private"
    kernel = Kernel(Shader(assembled(declarations, body).to_bytes()))
    assert evaluate(build_dispatch(kernel, (1, 1, 1), [])).status == status


def test_the_size_of_an_invocations_own_arrays():
    code = compiled("""
        layout(constant_id = 0) const uint N = 1;
        layout(binding = 0) buffer B { uint b[]; };
        uint global[100];
        void main() {
            uvec2 local[N];
            coopmat<uint, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> matrices[4];
            b[0] = global[b[1]] + local[b[2]].x + matrices[b[3]][0];
        }""")
    assert private_size(Module.parse(code), "main", {0: 1000}) == 100 * 4 + 1000 * 8
