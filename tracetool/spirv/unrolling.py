"""Takes back a shader's wishes to unroll. A CPU driver's compile time grows faster than the code."""

from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module


def with_rolled_loops(module: Module) -> Module:
    return Module(module.header, tuple(map(rolled, module.instructions)))


def rolled(instruction: Instruction) -> Instruction:
    if instruction.op != "OpLoopMerge" or "Unroll" not in grammar.flags_of("LoopControl", instruction.loop_control):
        return instruction
    control = grammar.value_of("LoopControl", "DontUnroll")
    return instruction._replace(operands=(instruction.merge_block, instruction.continue_target, control))
