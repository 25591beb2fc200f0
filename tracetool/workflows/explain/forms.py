"""Forms of a shader that compute the same, and that a driver compiles to other code."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tracetool.spirv.binary import Instruction
from tracetool.spirv.builder import Builder
from tracetool.spirv.unrolling import rolled
from tracetool.trace.model import Dispatch
from tracetool.workflows.explain.tape import Tape

_WORTH_SKIPPING = 24
"""Instructions. A driver may turn a branch around fewer into a select, and that code should stay."""


class Form(NamedTuple):
    dispatch: Dispatch
    is_light: bool = False
    unrolls: bool = False
    """Whether the short loops with probes in them ask for unrolling. Probes make a loop longer, so a driver may no
    longer unroll it unasked."""


def light_form(dispatch: Dispatch, tape: Tape) -> Form | None:
    """The one that compiles soonest: with rolled loops, and for one workgroup without the code that it skips."""
    assert dispatch.kernel
    module = dispatch.kernel.shader.module
    builder, code, label = Builder(module), list[Instruction](), 0
    taken = dict(_one_way_branches(tape)) if dispatch.groups == (1, 1, 1) else {}
    original = module.instructions[len(module.preamble) :]
    for each in original:
        label = each.id if each.op == "OpLabel" else label
        if each.op == "OpBranchConditional" and label in taken:
            op = "OpConstantTrue" if taken[label] else "OpConstantFalse"
            each = each.with_operand(0, builder.declare(op, type=builder.declare("OpTypeBool")))
        code.append(rolled(each))
    if code == list(original):
        return None
    return Form(dispatch.with_module(builder.build(code)), is_light=True)


def _one_way_branches(tape: Tape) -> Iterator[tuple[int, bool]]:
    """The headers of the selections that always skip much code, each with its condition."""
    dependences = tape.dependences
    idle = (label for position, label in dependences.block_of.items() if not tape.times.get(position))
    skipped = Counter(header for label in idle for header in dependences.constructs.get(label, ()))
    for header, count in skipped.items():
        merge, end = dependences.merge_of(header), tape.module.instructions[dependences.end_of[header]]
        if count >= _WORTH_SKIPPING and merge and (merge.op, end.op) == ("OpSelectionMerge", "OpBranchConditional"):
            ran = [bool(tape.times.get(dependences.end_of[each])) for each in (end.true_label, end.false_label)]
            if ran[0] != ran[1] and merge.merge_block != (end.false_label if ran[0] else end.true_label):
                yield header, ran[0]
