"""Marks the results of subgroup operations whose set of active invocations is the compiler's choice.

The reference reconverges as early as it can. A compiler may run a switch once for each value of its selector, and
without maximal reconvergence, run the path that leaves a loop only when all invocations have left it.
"""

from collections import defaultdict
from contextlib import suppress
from functools import lru_cache

from tracetool.errors import SpirvError
from tracetool.reference import LANE, Executed, Observer, Taint
from tracetool.spirv.control import closure, merge_of, structured_order, successors, terminator
from tracetool.spirv.module import Function, Module
from tracetool.trace.model import Dispatch, Kernel

_OF_MASKS_ALONE = ("OpGroupNonUniformBallotBit", "OpGroupNonUniformBallotFind", "OpGroupNonUniformInverseBallot")


class Reconvergence(Observer):
    def __init__(self, dispatch: Dispatch) -> None:
        self.watched = _doubtful_operations(dispatch.kernel) if dispatch.kernel and dispatch.reflection else frozenset()

    def watch(self, executed: Executed) -> Taint | None:
        is_partial = (executed.batch.exists & ~executed.active).any(axis=LANE, keepdims=True)
        return Taint("feature", "runs where a compiler may choose the active invocations", executed.active & is_partial)


@lru_cache(maxsize=256)
def _doubtful_operations(kernel: Kernel) -> frozenset[int]:
    module, found = kernel.shader.module, set[int]()
    is_maximal = "MaximallyReconvergesKHR" in module.entry_point(kernel.entry).modes
    for function in module.functions.values():
        operations = [
            (block.label, each.id)
            for block in function.blocks
            for each in block.instructions
            if each.op.startswith(("OpGroupNonUniform", "OpSubgroup")) and not each.op.startswith(_OF_MASKS_ALONE)
        ]
        with suppress(SpirvError):  # The reference says what is wrong with the module.
            doubtful = _doubtful_blocks(module, function, is_maximal=is_maximal) if operations else ()
            found.update(id for label, id in operations if label in doubtful)
    return frozenset(found)


def _doubtful_blocks(module: Module, function: Function, *, is_maximal: bool) -> set[int]:
    """Optimizers wrap whole functions in a switch on a constant or a loop that never repeats. Those do not count."""
    blocks, found = structured_order(module, function), set[int]()
    following = {block.label: successors(module, block) for block in blocks}
    labels = list(following)
    for start, block in enumerate(blocks):
        if not (merge := merge_of(block)):
            continue
        inside, last = labels[start + 1 : labels.index(merge.merge_block)], terminator(module, block)
        if last.op == "OpSwitch" and "Constant" not in module.definition(last.selector).op:
            found.update(inside)
        elif merge.op == "OpLoopMerge" and not is_maximal:
            sources = defaultdict(list)
            for label in (block.label, *inside):
                for target in following[label]:
                    sources[target].append(label)
            if repeating := closure(sources[block.label], sources.__getitem__):
                found |= set(inside).difference(repeating)
    return found
