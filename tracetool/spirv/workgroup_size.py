"""Writing a specialized workgroup size into a module."""

from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module


def with_literal_size(module: Module, entry: str, size: tuple[int, int, int]) -> Module:
    """With `size` as the entry point's LocalSize, in place of its LocalSize or LocalSizeId."""
    function = module.entry_point(entry).function
    literal, by_id = (grammar.value_of("ExecutionMode", name) for name in ("LocalSize", "LocalSizeId"))
    instructions = (
        Instruction("OpExecutionMode", operands=(function, literal, *size))
        if each.op.startswith("OpExecutionMode") and each.entry_point == function and each.mode in (literal, by_id)
        else each
        for each in module.instructions
    )
    return Module(module.header, tuple(instructions))
