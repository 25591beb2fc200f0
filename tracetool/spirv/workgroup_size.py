"""Finds and rewrites the execution mode that gives the workgroup size."""

from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module


def local_size(entry: int, size: tuple[int, int, int]) -> Instruction:
    return Instruction("OpExecutionMode", operands=(entry, grammar.value_of("ExecutionMode", "LocalSize"), *size))


def is_local_size(instruction: Instruction) -> bool:
    is_mode = instruction.op.startswith("OpExecutionMode")
    return is_mode and grammar.name_of("ExecutionMode", instruction.mode) in ("LocalSize", "LocalSizeId")


def with_literal_size(module: Module, entry: str, size: tuple[int, int, int]) -> Module:
    """The module with `size` as the entry point's LocalSize, in place of its LocalSize or LocalSizeId."""
    function = module.entry_point(entry).function
    instructions = (
        local_size(function, size) if is_local_size(each) and each.entry_point == function else each
        for each in module.instructions
    )
    return Module(module.header, tuple(instructions))
