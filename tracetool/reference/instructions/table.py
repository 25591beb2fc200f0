"""The table from an instruction's name to its meaning. Each file beside this one adds a family."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tracetool.reference.machine import Machine
from tracetool.reference.program import Step

Handler = Callable[[Machine, Step], Any]
"""Gives the result, if the instruction has one. `machine[id]` is an operand's value."""
F = TypeVar("F", bound=Callable[..., Any])

INSTRUCTIONS: dict[str, Handler] = {}


def instruction(*names: str) -> Callable[[F], F]:
    def add(handler: F) -> F:
        INSTRUCTIONS.update(dict.fromkeys(names, handler))
        return handler

    return add


def componentwise(*names: str) -> Callable[[F], F]:
    """Adds instructions by a function of the machine, the step and one scalar of each operand."""

    def add(function: F) -> F:
        def handler(machine: Machine, step: Step) -> Any:
            operands = list(map(machine.__getitem__, step.operands))
            if tuple in map(type, operands):
                return each_component(function, machine, step, operands)
            return function(machine, step, *operands)

        instruction(*names)(handler)
        return function

    return add


def each_component(function: Callable[..., Any], machine: Machine, step: Step, operands: Sequence[Any]) -> Any:
    """Applies a function to each component of vectors. A scalar among them goes with every component."""
    for operand in operands:
        if operand.__class__ is tuple:
            columns = [each if each.__class__ is tuple else (each,) * len(operand) for each in operands]
            return tuple([each_component(function, machine, step, parts) for parts in zip(*columns, strict=True)])
    return function(machine, step, *operands)
