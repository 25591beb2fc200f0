"""Finds what a pointer or a device address points to."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tracetool.reference.lanes import Array
from tracetool.reference.machine import Machine
from tracetool.reference.observers import Region
from tracetool.reference.pointers import Address, Choice, MemoryPointer, Window
from tracetool.reference.program import Step
from tracetool.reference.spaces import Space
from tracetool.reference.values import (
    Value,
)
from tracetool.spirv import types
from tracetool.trace.data import Zeros

_LENT_FROM, _LENT_APART = 0xF << 60, 1 << 44


def targets(machine: Machine, step: Step, id: int) -> Iterator[Any]:
    """What the pointer `id` points to. Where lanes differ in that, only those concerned are active for each."""
    pointer = machine[id]
    if isinstance(pointer, Value):
        pointer = _resolve(machine, step, pointer, pointee_of(machine, id))
    if not isinstance(pointer, Choice):
        yield pointer
        return
    for where, option in pointer.options:
        if machine.mask.any(where):
            with machine.only(where):
                yield option


def pointee_of(machine: Machine, id: int) -> types.Type:
    if isinstance(address := machine[id], Address):
        return address.pointee
    return pointee_of_type(machine, machine.program.module.definition(id).type)


def pointee_of_type(machine: Machine, id: int) -> types.Type:
    type = machine.types.type(id)
    assert isinstance(type, types.Pointer), "a pointer is needed"
    return machine.types.type(type.pointee)


def lend_address(machine: Machine, window: Window) -> np.uint64:
    """A device address for the start of a window, far above those that devices use."""
    lent = machine.run.lent
    physical = window._replace(region=replace(window.region, storage=types.PHYSICAL))
    known = (address for address, each in lent.items() if vars(each.region) == vars(physical.region))
    address = next(known, _LENT_FROM + len(lent) * _LENT_APART)
    lent[address] = physical
    return np.uint64(address)


def _resolve(machine: Machine, step: Step, address: Value, type: types.Type) -> MemoryPointer | Choice:
    """Finds the memory of a device address. One that lies in none counts from the nearest memory below it."""
    unknown = machine.unpredictable(step, address, "an address")
    run, numbers = machine.run, address.signed
    placed = sorted((each.address, index) for index, each in enumerate(run.dispatch.memories) if each.address)
    placed += [(start, -1) for start in run.lent]
    starts = np.array([start for start, _ in placed], np.uint64)
    which = np.searchsorted(starts, np.array([address.data.min(), address.data.max()]), side="right") - 1
    which = which[:1] if which[0] == which[1] else np.searchsorted(starts, address.data, side="right") - 1
    options: list[tuple[Array, Any]] = []
    for place in np.unique(machine.mask.pick(which)):
        if place < 0:
            window, offset = Window(Region(types.PHYSICAL, "every buffer", 0), Space(Zeros(0)), 0), numbers
        elif placed[place][0] in run.lent:
            window, offset = run.lent[placed[place][0]], (address.data - starts[place]).view(np.int64)
        else:
            index = placed[place][1]
            space = run.spaces[index]
            window = Window(Region(types.PHYSICAL, f"memory {index}", space.size, index), space, 0)
            offset = (address.data - starts[place]).view(np.int64)
        options.append((which == place, MemoryPointer(window, offset, type, unknown)))
    return options[0][1] if len(options) == 1 else Choice(options)
