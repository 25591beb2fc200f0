"""Cleans up after a pass: merges equal types, drops stray decorations, and renews the entry point's interface."""

from collections.abc import Mapping

from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import VARIABLES, Module
from tracetool.spirv.usage import storage_of

_UNIQUE = {"OpTypeVoid", "OpTypeBool", "OpTypeInt", "OpTypeFloat", "OpTypeVector", "OpTypeMatrix", "OpTypeFunction"}
"""SPIR-V forbids declaring one of these twice."""


def clean_up(module: Module) -> Module:
    module = _merge_types(module)
    kept = []
    for each in module.instructions:
        if each.op == "OpEntryPoint":
            kept.append(_with_interface(module, each))
        elif not is_annotation(each) or _decorated(each) in module.definitions:
            kept.append(each)
    return Module(module.header, tuple(kept))


def is_annotation(instruction: Instruction) -> bool:
    return instruction.op.startswith(("OpDecorate", "OpMemberDecorate"))


def _decorated(annotation: Instruction) -> int:
    """The first operand, which has another name in each kind of annotation."""
    target, *_ = annotation.operands
    return target


def renamed(module: Module, instruction: Instruction, names: Mapping[int, int]) -> Instruction:
    """The instruction with other ids for its type and among its operands."""
    operands = instruction.operands
    if not names.keys().isdisjoint(operands):
        pairs = zip(operands, module.operand_kinds(instruction), strict=True)
        operands = tuple(names.get(word, word) if kind.startswith("Id") else word for word, kind in pairs)
    return Instruction(instruction.op, names.get(instruction.type, instruction.type), instruction.id, operands)


def _merge_types(module: Module) -> Module:
    first: dict[Instruction, int] = {}
    names: dict[int, int] = {}
    for each in module.preamble:
        if each.op in _UNIQUE:
            id = first.setdefault(renamed(module, each, names)._replace(id=0), each.id)
            if id != each.id:
                names[each.id] = id
    if not names:
        return module
    merged = []
    for each in module.instructions:
        if each.id in names:
            continue
        each = renamed(module, each, names)
        if each.op == "OpBitcast":
            operand_type = module.definition(each.operand).type
            if names.get(operand_type, operand_type) == each.type:
                each = each._replace(op="OpCopyObject")
        merged.append(each)
    return Module(module.header, tuple(merged))


def _with_interface(module: Module, entry: Instruction) -> Instruction:
    """The entry point with its interface renewed: every variable from SPIR-V 1.4 on, and before that the inputs."""
    variables = module.declared(*VARIABLES)
    listed = [each.id for each in variables if module.header.version >= (1, 4) or storage_of(each) == "Input"]
    head = entry.operands[: len(entry.operands) - len(entry.interface)]
    return entry._replace(operands=(*head, *listed))
