"""Loops in lowered vector code. Lavapipe silently leaves a shader's loops once they have turned too often in all."""

from collections.abc import Callable, Iterator
from functools import cache
from math import inf

from tracetool.devices.lowering.control import merge_of, structured_order
from tracetool.devices.lowering.rewriter import Rewriter
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Function, Module


class Allowance:
    """The turns that added loops may take on the target."""

    def __init__(self, module: Module, entry: int, turns: int | None) -> None:
        self._left = inf if turns is None else turns
        self._module, self._entry = module, entry
        self._sites = {
            id(each): (number, in_loop)
            for number, function in module.functions.items()
            for each, in_loop in _with_nesting(module, function)
        }
        self._calls = [each for each in module.instructions if each.op == "OpFunctionCall"]
        self._entries = cache(self._count_entries)

    def take(self, instruction: Instruction, turns: int) -> bool:
        """Whether the instruction may become a loop of so many turns, however often it runs."""
        if self._left == inf:
            return True
        needed = turns * self._most_runs(instruction)
        if needed > self._left:
            return False
        self._left -= needed
        return True

    def _most_runs(self, instruction: Instruction) -> float:
        function, in_loop = self._sites.get(id(instruction), (self._entry, False))
        return inf if in_loop else self._entries(function)

    def _count_entries(self, function: int) -> float:
        calls = (each for each in self._calls if each.operands[0] == function)
        return (function == self._entry) + sum(map(self._most_runs, calls))


def repeat(code: Rewriter, count: int, body: Callable[[int], object]) -> None:
    """Runs `body` for each index below `count`, which is at least 1. Only for a helper, since it starts new blocks."""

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


def _with_nesting(module: Module, function: Function) -> Iterator[tuple[Instruction, bool]]:
    """Each instruction that can be reached, and whether it is in a loop."""
    ends: set[int] = set()
    for block in structured_order(module, function):
        ends.discard(block.label)
        if (merge := merge_of(block)) and merge.op == "OpLoopMerge":
            ends.add(merge.operands[0])
        yield from ((each, bool(ends)) for each in block.instructions)
