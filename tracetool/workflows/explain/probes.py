"""What can be read from a device, and what must be read to prove an instruction's operands right."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Array, Value
from tracetool.spirv import types
from tracetool.spirv.control import closure, targets_of
from tracetool.spirv.subgroups import WORKGROUP_SCOPE
from tracetool.spirv.usage import CHAINS, STORES
from tracetool.workflows.explain.instrumenting import UNROLL, Probe, weight_of
from tracetool.workflows.explain.scalars import element_of, leaves
from tracetool.workflows.explain.tape import Tape

_MOST_SCALARS = 64
_MOST_UNROLLED_TURNS = 128
_RELOADABLE = ("OpLoad", "OpStore", "OpCooperativeMatrixLoadKHR", "OpCooperativeMatrixStoreKHR")
_WITH_VALUE = ("OpBranchConditional", "OpSwitch", "OpReturnValue")
_PASSING = ("OpVariable", "OpLoad", "OpPhi", "OpCopyObject", "OpFunctionCall", "OpReturnValue", "OpSelect", "OpUndef")


@dataclass(frozen=True)
class Needs:
    probes: frozenset[Probe]
    unseen: tuple[int, ...]
    """Instructions on the way that cannot be read, and do more than form an address or pass a value on."""


class Probes:
    def __init__(self, tape: Tape, knows_layout: bool, addresses_moved: bool) -> None:
        self.tape, self._dependences, self._at = tape, tape.dependences, tape.module.instructions
        self._readable: dict[Probe, bool] = {}
        self._incomparable: set[int] = set()
        self.is_rolled = False
        """Whether the device is given the shader without its wishes to unroll."""
        if addresses_moved:
            self._incomparable.update(self._addresses())
        if not knows_layout:
            self._incomparable.update(self._after(filter(self.touches_element, self._dependences.block_of)))

    def subject(self, probe: Probe) -> tuple[int, types.Type | None]:
        """The id of the value that a probe should give, and its type."""
        each = self._at[probe.position]
        id = each.object if each.op in STORES and probe.kind != "value" else each.id
        id = each.operands[0] if each.op in _WITH_VALUE else id
        type = self.tape.types.type_of(id) if id else None
        is_end = self._dependences.end_of[self._dependences.block_of[probe.position]] == probe.position
        is_mark = is_end and (not _is_plain(type) or isinstance(type, types.CooperativeMatrix))
        return (0, None) if is_mark or (probe.position in self._incomparable and is_end) else (id, type)

    def can_read(self, probe: Probe) -> bool:
        if probe not in self._readable:
            self._readable[probe] = self._can_read(probe)
        return self._readable[probe]

    def _can_read(self, probe: Probe) -> bool:
        position, each = probe.position, self._at[probe.position]
        if self._dependences.block_of[position] not in self.followed:
            return False
        if probe.kind != "value" and (each.op not in _RELOADABLE or self.tape.has_races):
            return False
        id, type = self.subject(probe)
        if not id:
            return each.op == "OpControlBarrier" or position in self.ends
        if position in self._incomparable or not _is_plain(type):
            return False
        if not isinstance(type, types.CooperativeMatrix):
            return True
        masks = (self.tape.actives[time] for time in self.tape.times[position])
        scopes = (self.tape.by_lane(mask).reshape(-1, self.tape.holders(type)) for mask in masks if mask.size > 1)
        return type.use is not None and all((each == each[:, :1]).all() for each in scopes)

    @cached_property
    def followed(self) -> frozenset[int]:
        """The blocks that a correct device runs just as the reference does, and where a log can be written."""
        dependences = self._dependences
        loose = {label for label, end in dependences.end_of.items() if self._may_go_either_way(end)}
        return frozenset(
            label
            for label, around in dependences.constructs.items()
            if dependences.function_of[label] not in dependences.callbacks and loose.isdisjoint(around)
        )

    @cached_property
    def hashed(self) -> frozenset[int]:
        """The followed blocks that a branch chooses, but for where its ways meet again. They settle all the others."""
        dependences, chosen = self._dependences, set[int]()
        merges = {merge.merge_block for label in self.followed if (merge := dependences.merge_of(label))}
        for label in self.followed:
            if len(targets := targets_of(self.tape.module, self._at[dependences.end_of[label]])) > 1:
                chosen.update(set(targets) - merges or targets)
        return self.followed & chosen

    def _may_go_either_way(self, end: int) -> bool:
        merge = self._dependences.merge_of(self._dependences.block_of[end])
        if self._at[end].op != "OpBranchConditional" or not merge or merge.op != "OpSelectionMerge":
            return False
        made = (
            time for each in self._dependences.definitions(self._at[end].condition) for time in self.tape.times[each]
        )
        return any(is_unsure(self.tape.results[time], self.tape.actives[time]) for time in made)

    @cached_property
    def ends(self) -> frozenset[int]:
        return frozenset(self._dependences.end_of[label] for label in self.followed)

    @cached_property
    def end_times(self) -> list[int]:
        return sorted(time for each in self.ends for time in self.tape.times[each])

    @cached_property
    def paths(self) -> Array:
        """The hash of each lane's path, at the start and after each of `end_times`."""
        tape, added = self.tape, np.ones((len(self.end_times) + 1, self.tape.lanes), np.uint32)
        weights = {self._dependences.end_of[label]: np.uint32(weight_of(label)) for label in self.hashed}
        for count, time in enumerate(self.end_times, 1):
            weight, active = weights.get(tape.positions[time], np.uint32(0)), tape.actives[time]
            added[count] = weight * tape.by_lane(active) if active.size > 1 else weight
        return np.cumsum(added, axis=0, dtype=np.uint32)

    @cached_property
    def milestones(self) -> frozenset[Probe]:
        """Where every invocation comes by, so that none leaves its path unnoticed for long."""
        dependences = self._dependences
        returns = (each for each in self.ends if self._at[each].op == "OpReturn")
        last = [each for each in returns if dependences.function_of[dependences.block_of[each]] == dependences.entry]
        return self.readable(Probe(each) for each in (*last, *self.barriers))

    @cached_property
    def barriers(self) -> list[int]:
        barriers = (each for each in self._dependences.block_of if self._at[each].op == "OpControlBarrier")
        return [each for each in barriers if self.tape.types.integer(self._at[each].execution) == WORKGROUP_SCOPE]

    @cached_property
    def stops(self) -> list[int]:
        """The times of the branches and barriers, where an invocation may leave its path."""
        barriers = (each for each in self._dependences.block_of if self._at[each].op == "OpControlBarrier")
        readable = self.readable(map(Probe, barriers))
        return sorted([*self.end_times, *(time for each in readable for time in self.tape.times[each.position])])

    def copies(self, position: int) -> int:
        """About how often a driver compiles an instruction, once it has unrolled the loops that ask for that."""
        dependences = self._dependences
        label = dependences.block_of[position]
        found = max(map(self.copies, dependences.users[dependences.function_of[label]]), default=1)
        return found * math.prod(
            turns for _, control, turns in self._loops(position) if control & UNROLL and not self.is_rolled
        )

    def short_loops(self, probes: Iterable[Probe]) -> frozenset[int]:
        """The loops that a driver may unroll unasked, until these probes make them too long for that."""
        loops = (loop for probe in probes for loop in self._loops(probe.position))
        return frozenset(header for header, control, turns in loops if not control and turns <= _MOST_UNROLLED_TURNS)

    def _loops(self, position: int) -> Iterator[tuple[int, int, int]]:
        """The loops around an instruction: the header, the loop control, and the usual number of turns."""
        dependences = self._dependences
        for header in dependences.constructs[dependences.block_of[position]]:
            merge = dependences.merge_of(header)
            if merge and merge.op == "OpLoopMerge":
                back, out = (
                    len(self.tape.times[dependences.end_of[each]])
                    for each in (merge.continue_target, merge.merge_block)
                )
                yield header, merge.loop_control, max(back // max(out, 1), 1)

    def readable(self, probes: Iterable[Probe]) -> frozenset[Probe]:
        return frozenset(filter(self.can_read, probes))

    def ran(self, position: int) -> bool:
        return bool(self.tape.times.get(position))

    def inputs(self, position: int) -> list[int]:
        return [each for each in self._dependences.inputs(position) if self.ran(each)]

    def needs(self, inputs: Iterable[int]) -> Needs:
        """The nearest values that can be read, from these instructions backwards. Stores on the way are read back."""

        def further(position: int) -> list[int]:
            return (
                []
                if self.can_read(Probe(position)) and not self._dependences.writes(position)
                else self.inputs(position)
            )

        reached = closure(filter(self.ran, inputs), further)
        stores = [each for each in reached if self._at[each].op in STORES]
        probes = self.readable([*map(Probe, reached), *(Probe(each, "reload-apart") for each in stores)])
        passing = (*_PASSING, *CHAINS, *STORES)
        unseen = (each for each in reached if Probe(each) not in probes and self._at[each].op not in passing)
        return Needs(probes, tuple(unseen))

    def is_part_of_user(self, position: int) -> bool:
        """Whether it lies in a function for a matrix's elements, or builds a tensor layout: no device shows those."""
        dependences, type = self._dependences, self._at[position].type
        is_called_back = dependences.function_of[dependences.block_of[position]] in dependences.callbacks
        return is_called_back or bool(type and self.tape.module.definition(type).op.startswith("OpTypeTensor"))

    def touches_element(self, position: int) -> bool:
        """Whether it indexes an invocation's fragment of a matrix."""
        return self.tape.types.indexed_matrix(self._at[position]) is not None

    def successors(self, end: int) -> list[int]:
        """The terminators of the blocks that a branch leads to, and of those after the loops around it."""
        dependences = self._dependences
        merges = map(dependences.merge_of, dependences.constructs[dependences.block_of[end]])
        exits = [each.merge_block for each in merges if each and each.op == "OpLoopMerge"]
        return [dependences.end_of[label] for label in (*targets_of(self.tape.module, self._at[end]), *exits[-1:])]

    def _addresses(self) -> list[int]:
        """Numbers that are or may become device addresses, which are not the trace's on the device."""
        dependences = self._dependences
        casts = [
            each
            for each in dependences.block_of
            if self._at[each].op in ("OpConvertUToPtr", "OpConvertPtrToU", "OpBitcast")
        ]
        to_pointers = [each for each in casts if dependences.is_pointer(self._at[each].id)]
        from_pointers = [
            each for each in casts if dependences.is_pointer(self._at[each].operands[0]) and each not in to_pointers
        ]
        numbers = [each for each in to_pointers if not dependences.is_pointer(self._at[each].operands[0])]
        sources = closure(numbers, dependences.inputs)
        later = self._after([*sources, *from_pointers], through_pointers=False)
        return [each for each in later if self._at[each].op not in STORES]

    def _after(self, first: Iterable[int], through_pointers: bool = True) -> list[int]:
        """These instructions, and all that take values from them."""
        users: dict[int, list[int]] = {}
        for position in self._dependences.block_of:
            for each in self._dependences.inputs(position):
                if through_pointers or not self._dependences.is_pointer(self._at[each].id):
                    users.setdefault(each, []).append(position)
        return closure(first, lambda position: users.get(position, ()))


def is_unsure(value: Value, where: Array) -> bool:
    """Whether a correct device may have another scalar in any of these lanes."""
    doubts = (value.uncertain(), value.undefined)
    return any(each is not None and bool(np.logical_and(each, where).any()) for each in doubts)


def _is_plain(type: types.Type | None) -> bool:
    if type is None or isinstance(type, types.CooperativeMatrix):
        return type is not None
    if type.size > 8 * _MOST_SCALARS:
        return False
    parts = [leaf for _, leaf in leaves(type)]
    is_scalar = (element_of(leaf) and not isinstance(leaf, types.CooperativeMatrix) for leaf in parts)
    return 0 < len(parts) <= _MOST_SCALARS and all(is_scalar)
