"""Instructions, as findings name them."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import PureWindowsPath

from tracetool.spirv.binary import Instruction
from tracetool.spirv.lines import SourceLine, with_lines
from tracetool.spirv.module import EXTENDED, Module
from tracetool.verdict.findings import Location


def location_of(module: Module, instruction: Instruction) -> Location | None:
    """`instruction` is the module's own object: two stores can be equal and stand in different places."""
    position = _positions(module).get(id(instruction))
    return None if position is None else location_at(module, position)


def location_at(module: Module, position: int) -> Location:
    instruction = module.instructions[position]
    text = str(instruction)
    if instruction.op in EXTENDED:
        text += f" {module.extended_name(instruction)[1]}"
    elif not instruction.id and instruction.op.startswith(("OpStore", "OpCooperative", "OpCopy", "OpAtomic")):
        text += f" %{instruction.operands[0]}"
    line = _lines(module).get(id(instruction))
    # A Windows path splits at both kinds of slash. The folder would give away the user's name.
    return Location(text, position, PureWindowsPath(line.file).name, line.line) if line else Location(text, position)


@lru_cache(maxsize=8)
def _positions(module: Module) -> Mapping[int, int]:
    return {id(each): position for position, each in enumerate(module.instructions)}


@lru_cache(maxsize=8)
def _lines(module: Module) -> Mapping[int, SourceLine | None]:
    blocks = (block for function in module.functions.values() for block in function.blocks)
    return {id(each): line for block in blocks for each, line in with_lines(module, block)}
