import contextlib
import random
import re
import subprocess

import numpy as np
import pytest

from spirv_tools import assembled, compiled, run_tool
from support import gemm
from tracetool.elements import ELEMENT_TYPES
from tracetool.errors import SpirvError, TraceError
from tracetool.spirv.binary import Instruction
from tracetool.spirv.builder import Builder
from tracetool.spirv.lines import with_lines
from tracetool.spirv.module import Module
from tracetool.spirv.reflect import reflect, spec_constants
from tracetool.toolchain import program


@pytest.fixture(scope="module")
def code():
    return gemm().kernel.shader.code


def test_both_byte_orders_round_trip(code):
    assert Module.parse(code).to_bytes() == code
    assert Module.parse(np.frombuffer(code, "<u4").byteswap().tobytes()).to_bytes() == code


def test_ids_are_those_that_the_disassembler_sees(code):
    switch = compiled("""
        layout(binding = 0) buffer B { int64_t x; };
        void main() { switch (int(x)) { case 5: x = 1; break; case 9: x = max(x, 2); } }""")
    for each in (code, switch):
        module = Module.parse(each)
        text = run_tool("spirv-dis", each, "--raw-id", "--no-header").decode()
        lines = re.sub(r"\"[^\"]*\"", "", text).splitlines()
        for instruction, line in zip(module.instructions, lines, strict=True):
            assert instruction.op in line.split()
            ours = [id for id in (instruction.id, instruction.type) if id] + module.used_ids(instruction)
            assert ours == [int(id) for id in re.findall(r"%(\d+)", line)], line


def test_what_is_newer_than_the_grammar_survives_and_counts_as_a_write(code):
    module = Module.parse(code)
    a = next(id for id, each in module.definitions.items() if module.decoration("Binding", id) == 0)
    *most, last, end = module.instructions
    newer = (Instruction("OpCapability", operands=(65000,)), *most, Instruction("Op#65001", operands=(a,)), last, end)
    written = Module(module.header, newer).to_bytes()
    assert Module.parse(written).to_bytes() == written
    reflection = reflect(Module.parse(written), "main", {})
    assert "#65000" in reflection.capabilities
    assert [each.writes for each in reflection.resources] == [True, False, True]


def test_every_truncation_is_refused(code):
    for size in range(0, len(code), 22):
        with pytest.raises(SpirvError):
            Module.parse(code[:size])


def test_damage_raises_nothing_but_trace_errors(code):
    rng, refused = random.Random(0), 0
    for _ in range(600):
        words = np.frombuffer(code, "<u4").copy()
        for _ in range(3):
            words[rng.randrange(len(words))] = rng.choice([rng.randrange(words[3]), rng.choice(words), 2**32 - 1])
        refused += 1
        with contextlib.suppress(TraceError):
            module = Module.parse(words.tobytes())
            reflect(module, "main", dict.fromkeys(spec_constants(module), 8))
            refused -= 1
    assert 0 < refused < 600


@pytest.mark.parametrize(
    ("declarations", "message"),
    [
        ("%t = OpTypeStruct %u32 %t", "in terms of itself"),
        ("%t = OpTypeStruct %nothing", "does not define"),
        ("%n = OpConstant %u32 4000000000\n%a = OpTypeArray %u32 %n\n%t = OpTypeArray %a %n", "no device can hold"),
        (
            "%t0 = OpTypeStruct %u32\n"
            + "".join(f"%t{n + 1} = OpTypeStruct %t{n}\n" for n in range(3000))
            + "%t = OpTypeStruct %t3000",
            "nested",
        ),
    ],
    ids=["cycle", "dangling", "huge", "deep"],
)
def test_absurd_types_are_refused(declarations, message):
    variable = "\n%pointer = OpTypePointer Workgroup %t\n%v = OpVariable %pointer Workgroup"
    with pytest.raises(SpirvError, match=message):
        reflect(assembled(declarations + variable, "%x = OpLoad %t %v"), "main", {})


def test_the_builder_reuses_declarations_and_writes_valid_modules(code):
    module = Module.parse(code)
    builder = Builder(module)
    assert builder.scalar_type(ELEMENT_TYPES["f16"]) < module.header.bound
    builder.capability("Int16")
    builder.capability("Int64")
    negative = builder.constant(-3, ELEMENT_TYPES["s16"])
    assert builder.constant(0xFFFD, ELEMENT_TYPES["s16"]) == negative
    builder.constant(1 << 40, ELEMENT_TYPES["u64"])
    builder.decorate(negative, "RelaxedPrecision")
    built = builder.build(module.instructions[len(module.preamble) :]).to_bytes()
    run_tool("spirv-val", built, "--target-env", "vulkan1.3")
    text = run_tool("spirv-dis", built).decode()
    assert "OpConstant %short -3" in text
    assert f"OpConstant %ulong {1 << 40}" in text


@pytest.mark.parametrize("option", ["-g", "-gVS"])
def test_source_lines(tmp_path, option):
    source = "#version 450\nlayout(binding = 0) buffer B { uint x; };\nvoid main() {\n\n  atomicAdd(x, 1);\n}\n"
    (tmp_path / "a.comp").write_text(source)
    subprocess.run([program("glslang"), "-V", option, "a.comp", "-o", "a.spv"], cwd=tmp_path, check=True)
    module = Module.parse((tmp_path / "a.spv").read_bytes())
    (block,) = module.function(module.entry_point("main").function).blocks
    assert [line for each, line in with_lines(module, block) if each.op == "OpAtomicIAdd"] == [("a.comp", 5)]
