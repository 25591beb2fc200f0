"""Gives a kernel maximal reconvergence in place of subgroup uniform control flow, which promises less."""

from collections import Counter

from tracetool.devices.lowering.rewriter import Rewriter, cannot_lower
from tracetool.devices.lowering.target import Target
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.control import merge_of, successors
from tracetool.spirv.module import Function, Module

_UNIFORM_FLOW = grammar.value_of("ExecutionMode", "SubgroupUniformControlFlowKHR")
_MAXIMAL = grammar.value_of("ExecutionMode", "MaximallyReconvergesKHR")


class Reconvergence(Rewriter):
    lowers = ("SPV_KHR_subgroup_uniform_control_flow",)

    @classmethod
    def is_needed(cls, module: Module, target: Target) -> bool:
        return target.lacks_uniform_flow and super().is_needed(module, target)

    def declaration(self, instruction: Instruction) -> None:
        if instruction.op == "OpExecutionMode" and instruction.mode == _UNIFORM_FLOW:
            if "MaximallyReconvergesKHR" not in self.entry.modes:
                self.extension("SPV_KHR_maximal_reconvergence")
                self.declare("OpExecutionMode", instruction.entry_point, _MAXIMAL)
                for function in self.source.functions.values():
                    _check_joins(self.source, function)
        else:
            super().declaration(instruction)


def _check_joins(module: Module, function: Function) -> None:
    """Maximal reconvergence lets paths join only at the blocks that structured control flow names."""
    named, entered = set[int](), Counter[int]()
    for block in function.blocks:
        last, targets = block.instructions[-1], successors(module, block)
        entered.update(set(targets))
        if last.op == "OpSwitch":
            named.update(targets)
        elif len(set(targets)) < len(targets):
            raise cannot_lower(last, "has one target twice, which maximal reconvergence forbids")
        if merge := merge_of(block):
            named.add(merge.merge_block)
            if merge.op == "OpLoopMerge":
                named.update((block.label, merge.continue_target))
    for label, count in entered.items():
        if count > 1 and label not in named:
            raise cannot_lower(module.definition(label), "joins paths where maximal reconvergence forbids it")
