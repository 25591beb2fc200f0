"""Multiply-adds that take signed matrices as unsigned. That is valid SPIR-V, and a known fault of compilers."""

from dataclasses import replace

from tracetool.devices.reference.evaluation import Settings
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.trace.model import Dispatch, Shader
from tracetool.verdict.checks.locations import location_at
from tracetool.verdict.checks.portability import gives_recording


def missing_signs(dispatch: Dispatch, settings: Settings) -> str:
    """The first such instruction, if the shader gives its recording once their operands follow their types."""
    assert dispatch.kernel
    module = dispatch.kernel.shader.module
    signed = tuple(_with_signs(module, each) for each in module.instructions)
    position = next((at for at, each in enumerate(module.instructions) if each != signed[at]), None)
    if position is None:
        return ""
    kernel = replace(dispatch.kernel, shader=Shader(Module(module.header, signed).to_bytes()))
    if not gives_recording(replace(dispatch, kernel=kernel), settings):
        return ""
    return (
        f"{location_at(module, position)} takes signed matrices as unsigned, and gives the expected output once it "
        "has the SignedComponents operands"
    )


def _with_signs(module: Module, instruction: Instruction) -> Instruction:
    if instruction.op != "OpCooperativeMatrixMulAddKHR":
        return instruction
    # The mask's lowest bits stand for A, B, C and the result.
    matrices, mask = instruction.operands[:3], sum(instruction.operands[3:4])
    signs = 0
    for bit, id in enumerate((*matrices, instruction.id)):
        component = module.definition(module.definition(module.definition(id).type).operands[0])
        signs |= (component.op == "OpTypeInt" and component.operands[1] == 1) << bit
    return instruction._replace(operands=(*matrices, mask | signs)) if signs & ~mask else instruction
