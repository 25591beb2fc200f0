"""Passes a stored value straight to the loads after it in its block. Unoptimized shaders keep every temporary so."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.program import FORWARDED, Program, Routine, Step
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction

_MOST_PARTS = 16


@dataclass(frozen=True)
class Forwarding:
    loads: dict[int, tuple[int, ...]]
    """For a load: the stored value, and the indexes of the part that it takes."""
    temporaries: frozenset[int]
    """The variables that no other load reads."""
    unused: frozenset[int]
    """Those, and the pointers into them."""

    def applied(self, steps: Sequence[Step]) -> list[Step]:
        found = []
        for step in steps:
            if step.id in self.loads:
                found.append(replace(step, name=FORWARDED, operands=self.loads[step.id], used=self.loads[step.id][:1]))
            elif (step.operands[0] if step.name == "OpStore" else step.id) not in self.unused:
                found.append(step)
        return found


@lru_cache(maxsize=256)
def forwarding_of(program: Program, routine: Routine) -> Forwarding:
    places = _plain_pointers(program, routine)
    loads, read = {}, set()
    for block in routine.blocks:
        stored: dict[int, int] = {}
        for each in block.instructions:
            if each.op not in ("OpLoad", "OpStore") or each.operands[0] not in places:
                continue
            variable, path = places[each.operands[0]]
            is_relaxed = each.id and "RelaxedPrecision" in program.module.decorations(each.id)
            if each.op == "OpStore" and path == ():
                stored[variable] = each.operands[1]
            elif each.op == "OpLoad" and variable in stored and path is not None and not is_relaxed:
                loads[each.id] = (stored[variable], *path)
            else:
                read.add(variable)
                if each.op == "OpStore":
                    stored.pop(variable, None)
    unused = {id: variable for id, (variable, _) in places.items() if variable not in read}
    return Forwarding(loads, frozenset(unused.values()), frozenset(unused))


def _plain_pointers(program: Program, routine: Routine) -> dict[int, tuple[int, tuple[int, ...] | None]]:
    """The pointers into small variables that are only loaded and stored: the variable, and any fixed indexes."""
    places: dict[int, tuple[int, tuple[int, ...] | None]] = {}
    instructions = [each for block in routine.blocks for each in block.instructions]
    for each in instructions:
        if each.op == "OpVariable" and (type := program.variable(each.id)[2]) and program.parts(type) <= _MOST_PARTS:
            places[each.id] = each.id, ()
        elif each.op == "OpAccessChain" and places.get(each.operands[0]) == (each.operands[0], ()):
            places[each.id] = each.operands[0], _fixed_path(program, each)
    escaping: set[int] = set()
    for each in instructions:
        is_plain = each.op in ("OpLoad", "OpStore") or (each.op == "OpAccessChain" and each.id in places)
        if not places.keys().isdisjoint(each.operands[is_plain:]):
            used = program.module.used_ids(each)[is_plain:]
            escaping.update(places[id][0] for id in used if id in places)
    return {id: place for id, place in places.items() if place[0] not in escaping}


def _fixed_path(program: Program, chain: Instruction) -> tuple[int, ...] | None:
    type, path = program.variable(chain.operands[0])[2], []
    for index in map(program.module.definition, chain.operands[1:]):
        if not (index.op == "OpConstant" and isinstance(type, types.Sequential) and index.value < type.length):
            return None
        type = type.item
        path.append(index.value)
    return tuple(path)
