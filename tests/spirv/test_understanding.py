"""Whatever a shader uses and tracetool does not understand is named."""

import numpy as np
import pytest

from spirv_tools import compiled
from tracetool import Kernel, Shader
from tracetool.reference import evaluate
from tracetool.spirv import binary, grammar
from tracetool.spirv.allow_lists import ALLOW_LISTS
from tracetool.spirv.binary import Instruction, encode_string
from tracetool.spirv.module import Module
from tracetool.spirv.understanding import not_understood
from tracetool.trace.build import build_dispatch

SOURCE = """
    layout(local_size_x = 8) in;
    layout(constant_id = 0) const int LAYOUT = 0;
    layout(binding = 0) buffer B { float b[]; };
    #define M(use) coopmat<float, gl_ScopeSubgroup, 8, 8, gl_MatrixUse##use>
    void main() {
        M(A) a;
        coopMatLoad(a, b, 0, 8, LAYOUT);
        coopMatStore(coopMatMulAdd(a, M(B)(1), M(Accumulator)(0)), b, 0, 8, 0);
        barrier();
        b[64 + gl_LocalInvocationIndex] = exp(b[0]) + float(float16_t(b[1]));
    }"""


@pytest.fixture(scope="module")
def original():
    return Module.parse(compiled(SOURCE))


def edited(module, op, change):
    """With the first instruction of this kind replaced by those that `change` makes of it."""
    instructions = list(module.instructions)
    at = next(index for index, each in enumerate(instructions) if each.op == op)
    instructions[at : at + 1] = change(instructions[at])
    return Module.parse(binary.encode(module.header, instructions))


def beside(op, *words):
    return op, lambda each: [each, Instruction(op, 0, 0, words)]


def with_operands(op, operands):
    return op, lambda each: [each._replace(operands=operands(each.operands))]


def decorated(*words):
    return "OpDecorate", lambda each: [each, each._replace(operands=(each.target, *words))]


def mode(*words):
    return "OpEntryPoint", lambda each: [each, Instruction("OpExecutionMode", 0, 0, (each.entry_point, *words))]


CASES = [
    ("capability #9999", False, beside("OpCapability", 9999)),
    ("capability TileShadingQCOM", True, beside("OpCapability", 4495)),
    ("capability Kernel", False, beside("OpCapability", 6)),
    ("extension SPV_XYZ_new", False, beside("OpExtension", *encode_string("SPV_XYZ_new"))),
    ("extension SPV_KHR_quad_control", True, beside("OpExtension", *encode_string("SPV_KHR_quad_control"))),
    ("decoration #9999", False, decorated(9999)),
    ("decoration SaturatedConversion", True, decorated(28)),
    ("FP fast math mode bit 0x100000", False, decorated(40, 1 << 20)),
    ("execution mode #9999", False, mode(9999, 1)),
    ("execution mode DerivativeGroupQuadsKHR", True, mode(5289)),
    ("memory access bit 0x4000", False, with_operands("OpLoad", lambda words: (words[0], 0x4000))),
    ("operands bit 0x40", False, with_operands("OpCooperativeMatrixMulAddKHR", lambda words: (*words[:3], 0x40))),
    ("extra operand of OpFAdd", False, with_operands("OpFAdd", lambda words: (*words, 1))),
    ("FP encoding #77", False, with_operands("OpTypeFloat", lambda words: (words[0], 77))),
    ("extended instruction #999", False, with_operands("OpExtInst", lambda words: (words[0], 999, *words[2:]))),
    ("instruction set OpenCL.std", False, with_operands("OpExtInstImport", lambda _: encode_string("OpenCL.std"))),
    ("instruction #9999", False, ("OpFAdd", lambda each: [each, Instruction("Op#9999")])),
    ("instruction #9998", False, ("OpDecorate", lambda each: [each, Instruction("Op#9998")])),
]


@pytest.mark.parametrize(("name", "driver_may_run", "edit"), CASES, ids=[each[0] for each in CASES])
def test_it_is_named_and_the_reference_refuses_it(original, name, driver_may_run, edit):
    module = edited(original, *edit)
    found = not_understood(module, "main")
    assert name in str(found) and len(found.constructs) == 1
    assert found.driver_may_run == driver_may_run
    evaluation = evaluate(build_dispatch(Kernel(Shader(module.to_bytes())), (1, 1, 1), [np.zeros(72, np.float32)]))
    assert (evaluation.status, evaluation.reason) == ("unsupported", str(found))


def test_a_layout_that_a_specialization_constant_chooses(original):
    assert not_understood(original, "main", ((0, 1),)) is None
    assert "layout RowBlockedInterleavedARM" in str(not_understood(original, "main", ((0, 4202),)))


def test_an_extension_names_its_numbers(original):
    module = edited(original, *beside("OpCapability", 9999))
    module = edited(module, *beside("OpExtension", *encode_string("SPV_XYZ_new")))
    assert "the extension SPV_XYZ_new (capability 9999)" in str(not_understood(module, "main"))


def test_what_carries_no_meaning_is_let_through(original):
    assert not_understood(edited(original, *decorated(5635, *encode_string("a semantic"))), "main") is None


def test_the_allow_lists_spell_names_as_the_grammar_does():
    for kind in ALLOW_LISTS.keys() - {"Extension", "ExtendedInstructionSet"}:
        names = {name for name in ALLOW_LISTS[kind].split() if "*" not in name}
        # Names that are promoted from NV to EXT are listed under both.
        unknown = {name for name in names - set(grammar.enumeration(kind).values) if not name.endswith(("NV", "EXT"))}
        assert not unknown, kind
