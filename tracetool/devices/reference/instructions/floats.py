"""Float arithmetic."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracetool.devices.reference.instructions.integers import multiply
from tracetool.devices.reference.instructions.table import componentwise, each_component, instruction
from tracetool.devices.reference.machine import Machine
from tracetool.devices.reference.program import Step
from tracetool.devices.reference.reals import Real, multiply_add
from tracetool.devices.reference.values import Value

Formula = Callable[..., Real]


def apply(formula: Formula, machine: Machine, step: Step, *operands: Value) -> Value:
    return machine.float_result(step, formula(*(machine.real(step, each) for each in operands)), operands)


def formulas(table: Mapping[str, Formula]) -> None:
    """Adds instructions that work on each component of float operands."""

    @componentwise(*table)
    def _(machine: Machine, step: Step, *operands: Value) -> Value:
        return apply(table[step.name], machine, step, *operands)


def _remainder(exactly: Callable[..., Any], whole: Callable[..., Any]) -> Formula:
    def formula(x: Real, y: Real) -> Real:
        inherited, center = x - y * (x / y).monotone(whole), exactly(x.center, y.center)
        if not x.rules.bounds:
            return Real(x.rules, center)
        return x.hull(center, [inherited.low, inherited.high, center])

    return formula


formulas(
    {
        "OpFNegate": operator.neg,
        "OpFAdd": operator.add,
        "OpFSub": operator.sub,
        "OpFMul": operator.mul,
        "OpFDiv": operator.truediv,
        "OpFRem": _remainder(np.fmod, np.trunc),
        "OpFMod": _remainder(np.mod, np.floor),
        "OpFmaKHR": multiply_add,
    }
)


def _scale(machine: Machine, step: Step, element: Value, scalar: Value) -> Value:
    if element.data.ndim > scalar.data.ndim:
        scalar = scalar.map(lambda array: machine.by_element(array, step.type))
    return multiply(element, scalar) if step.dtype.kind == "u" else apply(operator.mul, machine, step, element, scalar)


@instruction("OpMatrixTimesScalar", "OpVectorTimesScalar")
def _times_scalar(machine: Machine, step: Step) -> Any:
    return each_component(_scale, machine, step, [machine[id] for id in step.operands])
