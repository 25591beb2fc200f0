"""Remembers the results of index arithmetic, most of which is the same in each turn of an outer loop.

Values never change, so the same operand objects give the same results. A counter that starts from a constant then
takes the same objects in each pass, and so does all that is worked out from it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tracetool.reference import work
from tracetool.reference.machine import Machine
from tracetool.reference.pointers import MemoryPointer, VariablePointer
from tracetool.reference.program import Step
from tracetool.reference.scheduling import Stretch
from tracetool.reference.values import Value

_LARGEST = 1 << 12
"""Elements of a result. Larger ones take longer to compute than to ask for."""
_MOST_REMEMBERED = 1 << 21


def run_pure(machine: Machine, stretch: Stretch, execute: Callable[[Sequence[Step]], None]) -> bool:
    """Tells whether its results are remembered."""
    run, mask = machine.run, machine.mask
    machine.step = stretch.steps[0]
    key = (stretch, mask.full or mask, *map(machine.__getitem__, stretch.operands))
    if (known := run.hoisted.get(key)) is not None:
        run.meter.spend(work.HOISTED)
        machine.update(known)
        for id in stretch.frees:
            del machine[id]
        return True
    execute(stretch.steps)
    results = {id: machine[id] for id in stretch.results}
    sizes = [mask.array.size, *map(_size, (*results.values(), *key[2:]))]
    # Observers must have seen it once.
    if max(sizes) > _LARGEST or bool(machine.observers) != bool(run.settings.observers):
        return False
    run.hoisted_size += 64 + sum(sizes)
    if run.hoisted_size > _MOST_REMEMBERED:
        run.forget_hoisted()
    run.hoisted[key] = results
    for each in results.values():
        if each.__class__ is MemoryPointer and each.transfers is None:
            each.transfers = {}
    return True


def _size(value: Any) -> int:
    """Too large for what is not predictable."""
    if isinstance(value, Value):
        return value.data.size if value.low is None and value.undefined is None else _LARGEST + 1
    if isinstance(value, MemoryPointer):
        return value.offset.size if value.unknown is None else _LARGEST + 1
    if isinstance(value, VariablePointer | tuple):
        return sum(map(_size, value if isinstance(value, tuple) else value.path))
    return _LARGEST + 1
