"""The structured control flow of a function."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from tracetool.errors import SpirvError
from tracetool.spirv.binary import Instruction, number_of
from tracetool.spirv.module import Block, Function, Module

MERGES = ("OpSelectionMerge", "OpLoopMerge")
Node = TypeVar("Node", bound=Hashable)


def closure(first: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """All nodes of a graph that can be reached from the first ones, nearest first."""
    found = list(dict.fromkeys(first))
    seen = set(found)
    for each in found:  # The list grows meanwhile.
        fresh = [one for one in dict.fromkeys(following(each)) if one not in seen]
        seen.update(fresh)
        found += fresh
    return found


def merge_of(block: Block) -> Instruction | None:
    return next((each for each in block.instructions[-2:-1] if each.op in MERGES), None)


def terminator(module: Module, block: Block) -> Instruction:
    """The last instruction but for debug information, which may follow a block's branch."""
    last = next((each for each in reversed(block.instructions) if not module.is_non_semantic(each)), None)
    if last is None:
        raise SpirvError(f"the shader's block %{block.label} ends without a branch or a return")
    return last


def successors(module: Module, block: Block) -> list[int]:
    return targets_of(module, terminator(module, block))


def targets_of(module: Module, last: Instruction) -> list[int]:
    if last.op == "OpBranch":
        return [last.target_label]
    return module.used_ids(last)[1:] if last.op in ("OpBranchConditional", "OpSwitch") else []


def cases_of(module: Module, switch: Instruction) -> list[tuple[int, int]]:
    """The bits and the label of each case but the default."""
    type = module.definition(module.definition(switch.selector).type)
    if type.op != "OpTypeInt":
        raise SpirvError("the shader has an OpSwitch whose selector is no integer")
    width = type.width
    step, words = (3 if width > 32 else 2), switch.target
    cases = (words[at : at + step] for at in range(0, len(words), step))
    return [(number_of(case[:-1]) & (1 << width) - 1, case[-1]) for case in cases]


def structured_order(module: Module, function: Function) -> list[Block]:
    """Each block after those that lead to it, loops aside, and each construct in one piece before its merge block."""
    blocks = {block.label: block for block in function.blocks}

    def followers(label: int) -> list[int]:
        if label not in blocks:
            raise SpirvError(f"the shader branches to %{label}, which is no block of the function")
        merge = next((each for each in blocks[label].instructions if each.op in MERGES), None)
        # What is visited first comes last in the reversed order.
        ends = [merge.merge_block] if merge else []
        if merge and merge.op == "OpLoopMerge":
            ends.append(merge.continue_target)
        return [*ends, *reversed(successors(module, blocks[label]))]

    if not blocks:
        raise SpirvError(f"the shader's function %{function.definition.id} has no body")
    start = function.blocks[0].label
    finished, seen, stack = [], {start}, [(start, iter(followers(start)))]
    while stack:
        label, pending = stack[-1]
        following = next((each for each in pending if each not in seen), None)
        if following is None:
            finished.append(blocks[label])
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(followers(following))))
    return finished[::-1]
