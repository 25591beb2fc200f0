"""Loops in lowered code. They start new blocks, so they are for helpers only."""

from collections.abc import Callable

from tracetool.devices.lowering.rewriter import Rewriter
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction


def repeat(code: Rewriter, count: int, body: Callable[[int], object]) -> None:
    """Runs `body` for each index below `count`, which is at least 1."""

    def step(index: int) -> tuple[int, int]:
        body(index)
        following = code.with_constant("OpIAdd", index, 1)
        return following, code.compare("OpULessThan", following, count)

    loop(code, code.constant(0), step)


def loop(code: Rewriter, first: int, step: Callable[[int], tuple[int, int]]) -> None:
    """Carries a u32. `step` gives its next value, and whether to go on."""
    before, header, body, latch, after, carried, following = (code.new_id() for _ in range(7))
    for label in (before, header):
        code.emit("OpBranch", 0, label)
        code.label(label)
    code.code.append(Instruction("OpPhi", code.u32, carried, (first, before, following, latch)))
    code.emit("OpLoopMerge", 0, after, latch, grammar.value_of("LoopControl", "DontUnroll"))
    code.emit("OpBranch", 0, body)
    code.label(body)
    value, goes_on = step(carried)
    code.code.append(Instruction("OpCopyObject", code.u32, following, (value,)))
    code.emit("OpBranch", 0, latch)
    code.label(latch)
    code.emit("OpBranchConditional", 0, goes_on, header, after)
    code.label(after)
