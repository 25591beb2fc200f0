"""SPV_KHR_shader_ballot and SPV_KHR_subgroup_vote: the subgroup operations as they were before Vulkan 1.1."""

from dataclasses import replace
from typing import Any

from tracetool.reference.instructions.table import INSTRUCTIONS, instruction
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step
from tracetool.spirv.subgroups import LEGACY_OPERATIONS


@instruction(*LEGACY_OPERATIONS)
def _as_newer(machine: Machine, step: Step) -> Any:
    # The newer ones take a scope first, whose value they ignore.
    name, operands = LEGACY_OPERATIONS[step.name], (step.operands[0], *step.operands)
    newer = step.instruction._replace(op=name, operands=operands)
    return INSTRUCTIONS[name](machine, replace(step, instruction=newer, name=name, operands=operands))
