"""Cuts a module down to what some of its instructions depend on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tracetool.spirv.binary import Instruction
from tracetool.spirv.control import MERGES, closure, targets_of
from tracetool.spirv.dependences import Dependences
from tracetool.spirv.module import VARIABLES, Module
from tracetool.spirv.moves import OWN_STORAGE
from tracetool.spirv.usage import storage_of


def backward_slice(dependences: Dependences, wanted: Iterable[int]) -> Module:
    """The instructions at these positions run as they did. Loops and selections that they do not need are left out.

    Declarations stay, used or not.
    """
    module = dependences.module
    live = set(closure(wanted, _Needs(dependences).of))
    kept = list(_kept(dependences, live))
    defined = {each.id for each in kept}
    names = ("OpName", "OpDecorate", "OpDecorateId", "OpDecorateString")
    return Module(module.header, tuple(each for each in kept if each.op not in names or each.target in defined))


class _Needs:
    """A loop or a selection is needed if its header's terminator is."""

    def __init__(self, dependences: Dependences) -> None:
        self._dependences, self._module = dependences, dependences.module
        self._barriers = [each for each in dependences.block_of if "Barrier" in self._module.instructions[each].op]
        self._branches: dict[int, list[int]] = defaultdict(list)
        """By construct, or by function: the terminators that run in it directly, or that leave inner ones for it."""
        for label, around in dependences.constructs.items():
            end, function = dependences.end_of[label], dependences.function_of[label]
            merge, targets = dependences.merge_of(label), targets_of(self._module, self._module.instructions[end])
            if not merge:
                self._branches[around[-1] if around else function].append(end)
            if self._module.instructions[end].op.startswith("OpReturn"):
                self._branches[function].append(end)
            for header in around:
                outer = dependences.merge_of(header)
                assert outer
                exits = [outer.merge_block, *([outer.continue_target] if outer.op == "OpLoopMerge" else [])]
                if set(exits) & set(targets):
                    self._branches[header].append(end)

    def of(self, position: int) -> Iterator[int]:
        dependences, instruction = self._dependences, self._module.instructions[position]
        label = dependences.block_of[position]
        function = dependences.function_of[label]
        yield from dependences.inputs(position)
        yield from dependences.users[function]
        yield from (dependences.end_of[header] for header in dependences.constructs.get(label, ()))
        yield from self._branches[function]
        if position == dependences.end_of[label]:
            yield from self._branches[label]
        if instruction.op == "OpPhi":
            yield from (dependences.end_of[each] for each in instruction.operands[1::2])
        if instruction.op == "OpFunctionCall":
            yield from (each for id in instruction.arguments for each in dependences.definitions(id))
        yield from (each for callee in dependences.callees(position) for each in self._branches[callee])
        if dependences.writers(filter(self._is_shared, dependences.reads(position))):
            yield from self._barriers

    def _is_shared(self, place: object) -> bool:
        variable = self._module.definitions.get(place) if isinstance(place, int) else None
        return not (variable and variable.op in VARIABLES and storage_of(variable) in OWN_STORAGE)


def _kept(dependences: Dependences, live: set[int]) -> Iterator[Instruction]:
    module = dependences.module
    functions = {dependences.function_of[dependences.block_of[each]] for each in live} | {dependences.entry}
    yield from module.preamble
    is_kept, in_function, label = False, False, 0
    for position, each in enumerate(module.instructions[len(module.preamble) :], len(module.preamble)):
        if each.op == "OpFunction":
            is_kept = in_function = each.id in functions
        elif each.op == "OpFunctionEnd":
            is_kept = in_function
        elif each.op == "OpLabel" and in_function:
            label, around = each.id, dependences.constructs.get(each.id)
            is_kept = around is not None and all(dependences.end_of[one] in live for one in around if one != label)
        if not is_kept:
            continue
        if position not in dependences.block_of:
            yield from [] if module.is_non_semantic(each) and each.op not in ("OpLine", "OpNoLine") else [each]
        elif position == dependences.end_of[label]:
            merge = dependences.merge_of(label)
            yield Instruction("OpBranch", operands=(merge.merge_block,)) if merge and position not in live else each
        elif position in live or (each.op in MERGES and dependences.end_of[label] in live):
            yield each
