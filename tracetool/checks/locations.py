"""Instructions, as findings name them."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import PureWindowsPath

from tracetool.reference import Site
from tracetool.spirv.binary import Instruction
from tracetool.spirv.lines import SourceLine, with_lines
from tracetool.spirv.module import EXTENDED, Module
from tracetool.verdict.findings import Location


def location_of(module: Module, site: Site) -> Location:
    return location_at(module, _positions(module)[site.block][site.position])


def first_location(module: Module, wanted: Callable[[Instruction], object]) -> Location | None:
    position = next((at for at, each in enumerate(module.instructions) if wanted(each)), None)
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
def _positions(module: Module) -> Mapping[int, list[int]]:
    """By a block's label: where in the module those of its instructions stand that do something."""
    found: dict[int, list[int]] = {}
    block: list[int] = []
    for position, each in enumerate(module.instructions):
        if each.op == "OpLabel":
            block = found[each.id] = []
        elif not module.is_non_semantic(each):
            block.append(position)
    return found


@lru_cache(maxsize=8)
def _lines(module: Module) -> Mapping[int, SourceLine | None]:
    """The source line of each instruction, by its identity: two stores can be equal and on different lines."""
    blocks = (block for function in module.functions.values() for block in function.blocks)
    return {id(each): line for block in blocks for each, line in with_lines(module, block)}
