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


def componentwise(*names: str, arity: int | None = None) -> Callable[[F], F]:
    """For a function of the machine, the step and one scalar of each operand. Words after `arity` are no ids."""

    def add(function: F) -> F:
        def handler(machine: Machine, step: Step) -> Any:
            return each_component(function, machine, step, [machine[id] for id in step.operands[:arity]])

        instruction(*names)(handler)
        return function

    return add


def each_component(function: Callable[..., Any], machine: Machine, step: Step, operands: Sequence[Any]) -> Any:
    """A scalar among vectors goes with each component."""
    for operand in operands:
        if operand.__class__ is tuple:
            columns = (each if each.__class__ is tuple else (each,) * len(operand) for each in operands)
            return tuple([each_component(function, machine, step, parts) for parts in zip(*columns, strict=True)])
    return function(machine, step, *operands)
