"""Float arithmetic."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracetool.devices.reference.instructions.integers import multiply
from tracetool.devices.reference.instructions.table import componentwise, each_component, instruction
from tracetool.devices.reference.lanes import Array
from tracetool.devices.reference.machine import Machine
from tracetool.devices.reference.program import Step
from tracetool.devices.reference.reals import Real, multiply_add
from tracetool.devices.reference.values import Value

Formula = Callable[..., Real]

_MOST_FACTORS = 6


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
        "OpFRem": _remainder(np.fmod, np.trunc),
        "OpFMod": _remainder(np.mod, np.floor),
        "OpFmaKHR": multiply_add,
    }
)


@componentwise("OpFMul", "OpFDiv")
def _product(machine: Machine, step: Step, first: Value, second: Value) -> Value:
    divides = step.name == "OpFDiv"
    real = (operator.truediv if divides else operator.mul)(machine.real(step, first), machine.real(step, second))
    if not real.rules.bounds or real.rules.precise:
        return machine.float_result(step, real, (first, second))
    ours, theirs = (each.factors or ((each.data, False),) for each in (first, second))
    factors = (*ours, *((data, is_divisor != divides) for data, is_divisor in theirs))
    if len(factors) > 2 and any(is_divisor for _, is_divisor in factors):
        real = real.unknown(_may_leave_range(factors, real))
    value = machine.float_result(step, real, (first, second))
    value.factors = factors if len(factors) <= _MOST_FACTORS else ()
    return value


def _may_leave_range(factors: Sequence[tuple[Array, bool]], result: Real) -> Array:
    """Where another grouping overflows or underflows on the way. NVIDIA computes a / (b / c) as (a * c) / b."""
    format = result.rules.format
    rise: Array = np.zeros(())
    fall: Array = np.zeros(())
    for data, is_divisor in factors:
        exponent = np.log2(np.abs(data.astype(np.float64))) * (-1 if is_divisor else 1)
        rise, fall = rise + np.maximum(exponent, 0), fall + np.maximum(-exponent, 0)
    # Either product may stand above or below the line, and the least normal number is nearer to 1 than the largest.
    return np.asarray((np.maximum(rise, fall) > -np.log2(format.tiny)) & (np.abs(result.center) >= format.tiny))


def _scale(machine: Machine, step: Step, element: Value, scalar: Value) -> Value:
    if element.data.ndim > scalar.data.ndim:
        scalar = scalar.map(lambda array: machine.by_element(array, step.type))
    return multiply(element, scalar) if step.dtype.kind == "u" else _product(machine, step, element, scalar)


@instruction("OpMatrixTimesScalar", "OpVectorTimesScalar")
def _times_scalar(machine: Machine, step: Step) -> Any:
    return each_component(_scale, machine, step, [machine[id] for id in step.operands])
