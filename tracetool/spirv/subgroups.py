"""Decides whether a shader's behaviour can depend on the subgroup size."""

from collections.abc import Iterator, Mapping

from tracetool.errors import SpirvError, UnsupportedError
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import EXTENDED, Module
from tracetool.spirv.specialize import MATRIX_TYPES, Specialized
from tracetool.spirv.usage import usage_of

SUBGROUP_SCOPE = grammar.value_of("Scope", "Subgroup")
WORKGROUP_SCOPE = grammar.value_of("Scope", "Workgroup")

LEGACY_OPERATIONS = {
    "OpSubgroupBallotKHR": "OpGroupNonUniformBallot",
    "OpSubgroupFirstInvocationKHR": "OpGroupNonUniformBroadcastFirst",
    "OpSubgroupReadInvocationKHR": "OpGroupNonUniformShuffle",
    "OpSubgroupAllKHR": "OpGroupNonUniformAll",
    "OpSubgroupAnyKHR": "OpGroupNonUniformAny",
    "OpSubgroupAllEqualKHR": "OpGroupNonUniformAllEqual",
}
"""With the instruction that means the same, and takes a scope before the same operands."""

BLIND_BUILT_INS = ("NumWorkgroups", "WorkgroupId", "LocalInvocationId", "GlobalInvocationId", "LocalInvocationIndex")
"""The inputs of a compute shader that have nothing to do with subgroups."""


def depends_on_subgroups(module: Module, entry: str, specialization: Mapping[int, int]) -> bool:
    """False only if nothing that the entry point can reach involves a subgroup. What it merely declares is ignored.

    A kernel with matrices always depends on the size: more subgroups than it was written for race for its outputs.
    """
    values = Specialized(module, specialization)
    telling = {id for id, name in built_in_inputs(module).items() if name not in BLIND_BUILT_INS}
    telling.update(each.id for each in module.declared(*MATRIX_TYPES))
    for each in module.preamble:
        if each.type in telling or (each.op == "OpSpecConstantOp" and not telling.isdisjoint(module.used_ids(each))):
            telling.add(each.id)
    for function in usage_of(module, module.entry_point(entry).function).functions:
        for each in function.body:
            if module.is_non_semantic(each):
                continue
            if each.type in telling or involves_lanes(module, each):
                return True
            if not telling.isdisjoint(each.operands) and not telling.isdisjoint(module.used_ids(each)):
                return True
            if ("Barrier" in each.op or "Atomic" in each.op) and _has_subgroup_scope(values, each):
                return True
    return False


def built_in_inputs(module: Module) -> dict[int, str]:
    """The built-in of each variable that is one."""
    found = {each.id: module.decoration("BuiltIn", each.id) for each in module.declared("OpVariable")}
    return {id: grammar.name_of("BuiltIn", value) for id, value in found.items() if value is not None}


def involves_lanes(module: Module, instruction: Instruction) -> bool:
    """Whether it is an operation between invocations, or one of which that is not known."""
    if instruction.op in EXTENDED:
        return "ballot" in module.extended_name(instruction)[0]
    return instruction.op.startswith(("OpGroup", "OpSubgroup", "OpCooperativeMatrix", "Op#"))


def scope_places(module: Module, instruction: Instruction) -> Iterator[int]:
    return (place for place, kind in enumerate(module.operand_kinds(instruction)) if kind == "IdScope")


def _has_subgroup_scope(values: Specialized, instruction: Instruction) -> bool:
    scopes = (instruction.operands[place] for place in scope_places(values.module, instruction))
    try:
        return any(values.integer(scope) == SUBGROUP_SCOPE for scope in scopes)
    except (SpirvError, UnsupportedError):  # A scope that is no constant may be any.
        return True
