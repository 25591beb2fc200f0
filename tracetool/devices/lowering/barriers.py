"""Turns subgroup barriers into memory barriers, on a device whose subgroups always run converged.

Lavapipe 25.3 takes them for workgroup barriers, and abandons the subgroups that wait at one when the last has returned.
"""

from tracetool.devices.lowering.built_ins import has_subgroup_scope
from tracetool.devices.lowering.rewriter import Rewriter
from tracetool.devices.lowering.target import Target
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module


class SubgroupBarriers(Rewriter):
    @classmethod
    def is_needed(cls, module: Module, target: Target) -> bool:
        return target.lanes_never_part

    def instruction(self, instruction: Instruction) -> None:
        if instruction.op != "OpControlBarrier" or not has_subgroup_scope(self, instruction):
            self.code.append(instruction)
        elif self.values.integer(instruction.semantics):
            self.emit("OpMemoryBarrier", 0, instruction.memory, instruction.semantics)
