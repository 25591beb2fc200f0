"""Lets the scalar function of a float instruction run as one compiled loop."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from tracetool.reference import work
from tracetool.reference.compiled.fusion import Call
from tracetool.reference.compiled.tracing import TYPES, Traced, UntraceableError
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step

F = TypeVar("F", bound=Callable[..., Any])


class _NoLane:
    """The mask while tracing. What would be marked or reported for a lane is left to NumPy."""

    def any(self, where: Any) -> bool:
        if not isinstance(where, Traced):
            raise UntraceableError("a mark that depends on no operand")
        where.forbid()
        return False

    def __getattr__(self, name: str) -> Any:
        raise UntraceableError("the active lanes")


def fused_step(function: F) -> F:
    """For a function of the machine, the step and values, whose only effects depend on `machine.mask.any`."""

    @wraps(function)
    def wrapper(machine: Machine, step: Step, *operands: Any, **options: Any) -> Any:
        call = Call(operands)
        is_defined = all(getattr(each, "undefined", None) is None for each in operands)
        if not (call.is_suitable and is_defined and step.dtype in TYPES):
            return function(machine, step, *operands, **options)
        # The count must not depend on whether this process has compiled the loop yet.
        meter, settings = machine.run.meter, machine.run.settings
        meter.charge(work.FUSED_FLOAT, call.size * len(call.arrays))

        def traced(*arguments: Any) -> Any:
            mask, machine.mask = machine.mask, cast(Any, _NoLane())
            try:
                return function(machine, step, *arguments, **options)
            finally:
                machine.mask = mask

        key = (function, machine.bounds, bool(machine.observers), settings.hardware, *options.items())
        machine.run.meter = work.UNCOUNTED
        try:
            result = None if settings.saturate else call.fused(traced, step.fusions, key)
            return function(machine, step, *operands, **options) if result is None else result
        finally:
            machine.run.meter = meter

    return cast(F, wrapper)
