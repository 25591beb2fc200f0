"""Maps instructions to source files and lines, if the module has debug information."""

from collections.abc import Iterator
from typing import NamedTuple

from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import DEBUG_INFO, EXTENDED, Block, Module


class SourceLine(NamedTuple):
    file: str
    """As the compiler wrote it, which may be an absolute path."""
    line: int


def source_files(module: Module) -> list[int]:
    """The OpStrings that name the source files, the main one first."""
    files = [each.file for each in module.declared("OpSource") if each.file]
    for each in module.declared(*EXTENDED):
        if module.extended_name(each) == (DEBUG_INFO, "DebugSource"):
            files += each.arguments[:1]
    return files


def with_lines(module: Module, block: Block) -> Iterator[tuple[Instruction, SourceLine | None]]:
    """The instructions of a block that do something, each with its line. A line ends with its block."""
    line = None
    for each in block.instructions:
        instruction_set, name = module.extended_name(each) if each.op in EXTENDED else ("", each.op)
        if name == "OpLine":
            line = SourceLine(module.string(each.file), each.line)
        elif (instruction_set, name) == (DEBUG_INFO, "DebugLine"):
            line = _debug_line(module, each.arguments)
        elif name == "OpNoLine" or (instruction_set, name) == (DEBUG_INFO, "DebugNoLine"):
            line = None
        elif not module.is_non_semantic(each):
            yield each, line


def _debug_line(module: Module, arguments: tuple[int, ...]) -> SourceLine | None:
    if len(arguments) < 2:
        return None
    source, number = map(module.definition, arguments[:2])
    if source.op not in EXTENDED or not source.arguments or number.op != "OpConstant":
        return None
    return SourceLine(module.string(source.arguments[0]), number.value)


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
