"""Remembers the results of index arithmetic, most of which is the same in each turn of an outer loop.

Values never change, so the same operand objects give the same results. A counter that starts from a constant then
takes the same objects in each pass, and so does all that is worked out from it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tracetool.lazy_dataclass import dataclass
from tracetool.reference import work
from tracetool.reference.machine import Machine
from tracetool.reference.pointers import MemoryPointer, VariablePointer
from tracetool.reference.program import Program, Step
from tracetool.reference.values import Value
from tracetool.spirv import grammar, types

_CATEGORIES = ("Arithmetic", "Bit", "Relational_and_Logical")
_OTHERS = ("OpAccessChain", "OpInBoundsAccessChain", "OpUConvert", "OpSConvert", "OpBitcast", "UMin", "UMax")
_LARGEST = 1 << 12
"""Elements of a result. Larger ones take longer to compute than to ask for."""
_MOST_REMEMBERED = 1 << 21


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive steps. Those of a pure one depend on nothing but `operands`, `variables` and the mask."""

    steps: Sequence[Step]
    is_pure: bool = False
    operands: Sequence[int] = ()
    variables: Sequence[int] = ()
    results: Sequence[int] = ()
    """Those that outlive it."""
    frees: Sequence[int] = ()
    """The operands that do not."""


def stretches_of(program: Program, steps: Sequence[Step], watched: Any) -> list[Stretch]:
    found: list[tuple[bool, list[Step]]] = []
    for step in steps:
        is_pure = not step.escapes and step.id not in watched and _is_pure(program, step)
        if not found or found[-1][0] != is_pure:
            found.append((is_pure, []))
        found[-1][1].append(step)
    return [_pure_stretch(program, part) if is_pure else Stretch(part) for is_pure, part in found]


def run_pure(machine: Machine, stretch: Stretch, execute: Callable[[Sequence[Step]], None]) -> None:
    run, mask = machine.run, machine.mask
    machine.step = stretch.steps[0]
    key = [stretch, mask.full or mask, *[machine[id] for id in stretch.operands]]
    key += [machine[id].cell.load(mask, machine.merge) for id in stretch.variables]
    if (known := run.hoisted.get(frozen := tuple(key))) is not None:
        run.meter.spend(work.HOISTED)
        machine.update(known)
        for id in stretch.frees:
            del machine[id]
        return
    execute(stretch.steps)
    results = {id: machine[id] for id in stretch.results}
    sizes = [mask.array.size, *map(_size, (*results.values(), *key[2:]))]
    # Observers must have seen it once.
    if max(sizes) <= _LARGEST and bool(machine.observers) == bool(run.settings.observers):
        run.hoisted_size += 64 + sum(sizes)
        if run.hoisted_size > _MOST_REMEMBERED:
            run.forget_hoisted()
        run.hoisted[frozen] = results


def _size(value: Any) -> int:
    """Too large for what is not predictable."""
    if isinstance(value, Value):
        return value.data.size if value.low is None and value.undefined is None else _LARGEST + 1
    if isinstance(value, MemoryPointer):
        return value.offset.size if value.unknown is None else _LARGEST + 1
    if isinstance(value, VariablePointer | tuple):
        return sum(map(_size, value if isinstance(value, tuple) else value.path))
    return _LARGEST + 1


def _is_pure(program: Program, step: Step) -> bool:
    if step.name == "OpLoad":
        storage = _storage_of(program, step)
        return storage in ("PushConstant", "Input") or (_loads_variable(program, step) and _is_index(step.type))
    if step.name not in _OTHERS and grammar.opcode(step.instruction.op).category not in _CATEGORIES:
        return False
    kinds = [step.type, *(program.types.type_of(id) for id in _operands(program, step))]
    return all(_is_index(each) or isinstance(each, types.Pointer) for each in kinds)


def _is_index(type: types.Type) -> bool:
    return isinstance(type, types.Bool) or (isinstance(type, types.Scalar) and type.element.kind != "float")


def _storage_of(program: Program, load: Step) -> str:
    return getattr(program.types.type_of(load.instruction.pointer), "storage", "")


def _loads_variable(program: Program, step: Step) -> bool:
    if step.name != "OpLoad" or _storage_of(program, step) not in ("Function", "Private"):
        return False
    return program.module.definition(step.instruction.pointer).op == "OpVariable"


def _operands(program: Program, step: Step) -> Sequence[int]:
    is_extended = step.name != step.instruction.op
    return step.operands if is_extended else program.module.used_ids(step.instruction)


def _pure_stretch(program: Program, steps: list[Step]) -> Stretch:
    own, freed = {step.id for step in steps}, {id for step in steps for id in step.frees}
    loads = [step for step in steps if _loads_variable(program, step)]
    used = {id for step in steps if step not in loads for id in _operands(program, step)} - own
    operands = [id for id in sorted(used) if not program.module.definition(id).op.startswith(("OpConst", "OpSpec"))]
    variables = sorted({step.instruction.pointer for step in loads})
    return Stretch(steps, len(loads) < len(steps), operands, variables, sorted(own - freed), sorted(freed - own))
