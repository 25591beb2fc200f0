"""Comparisons, Booleans and selection. A Boolean's range is from False to True where rounding could tip it."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tracetool.reference import work
from tracetool.reference.alternatives import either
from tracetool.reference.instructions.integers import exact, extent, numbers
from tracetool.reference.instructions.table import componentwise, instruction
from tracetool.reference.lanes import Array
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step
from tracetool.reference.values import Value, anything, undefined_of

Ends = tuple[Array, Array]

_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "LessThan": np.less,
    "LessThanEqual": np.less_equal,
    "GreaterThan": np.greater,
    "GreaterThanEqual": np.greater_equal,
}


def _could_tip(relation: str, a: Ends, b: Ends) -> Array:
    if relation in ("Equal", "NotEqual"):
        return np.asarray((a[0] <= b[1]) & (b[0] <= a[1]) & ((a[0] != a[1]) | (b[0] != b[1])))
    return np.asarray(_RELATIONS[relation](a[0], b[1]) != _RELATIONS[relation](a[1], b[0]))


def _boolean(data: Array, could_tip: Array | None, operands: list[Value]) -> Value:
    undefined = undefined_of(operands, 1)
    return (
        anything(data, could_tip, undefined)
        if could_tip is not None and could_tip.any()
        else Value(data, None, None, undefined)
    )


def compare_integers(relation: str, a: Value, b: Value, signed: bool = False) -> Value:
    data = _RELATIONS[relation](numbers(a, signed), numbers(b, signed))
    inexact = a.low is not None or b.low is not None
    return _boolean(data, _could_tip(relation, extent(a, signed), extent(b, signed)) if inexact else None, [a, b])


def compare_floats(machine: Machine, step: Step, relation: str, a: Value, b: Value, unordered: bool = False) -> Value:
    x, y = machine.interval(step, a), machine.interval(step, b)
    if machine.bounds and not x.rules.keeps_denormals:
        for size in (np.abs(x.center), np.abs(y.center)):
            machine.run.least_compared = float(size.min(where=size > 0, initial=machine.run.least_compared))
    has_nan = np.isnan(x.center) | np.isnan(y.center)
    data = np.where(has_nan, unordered, _RELATIONS[relation](x.center, y.center))
    machine.run.meter.charge(work.FLOAT, data.size)
    # A compiler may assume that there is no NaN, and so turn `x < 0 ? 0 : x` into max(x, 0).
    could_tip = has_nan & (machine.bounds and not x.rules.keeps_specials)
    if x.low is x.high and y.low is y.high:
        return _boolean(data, could_tip, [a, b])
    could_tip = could_tip | _could_tip(relation, (x.low, x.high), (y.low, y.high)) & (a is not b)
    for value, interval in ((a, x), (b, y)):
        if value.low is not None:
            could_tip = could_tip | np.isnan(interval.low)
    return _boolean(data, could_tip, [a, b])


@componentwise("OpIEqual", "OpINotEqual", *(f"Op{sign}{each}" for sign in "US" for each in list(_RELATIONS)[2:]))
def _compare_integers(machine: Machine, step: Step, a: Value, b: Value) -> Value:
    return compare_integers(step.name[3:], a, b, step.name[2] == "S")


@componentwise(*(f"OpF{order}{each}" for order in ("Ord", "Unord") for each in _RELATIONS))
def _compare_floats(machine: Machine, step: Step, a: Value, b: Value) -> Value:
    relation = step.name.removeprefix("OpFOrd").removeprefix("OpFUnord")
    return compare_floats(machine, step, relation, a, b, "Unord" in step.name)


@componentwise("OpIsNan", "OpIsInf")
def _classify(machine: Machine, step: Step, value: Value) -> Value:
    data = np.isnan(value.data) if step.name == "OpIsNan" else np.isinf(value.data)
    # A compiler may assume that there is neither.
    could_tip = data & (machine.bounds and not machine.rules(step, value.data.dtype).keeps_specials)
    if value.low is not None:
        low, high = value.ends()
        could_tip = could_tip | np.isnan(low)
        if step.name == "OpIsInf":
            could_tip = could_tip | ((np.isinf(low) | np.isinf(high)) & (low != high))
    return _boolean(data, could_tip, [value])


def logical(name: str, a: Value, b: Value) -> Value:
    """`name` is And, Or or Xor."""
    if name == "Xor":
        return exact(a.data ^ b.data, [a, b])
    function = np.logical_and if name == "And" else np.logical_or
    result = Value(function(a.data, b.data), undefined=undefined_of([a, b], 1))
    if a.low is not None or b.low is not None:
        result.low, result.high = (function(*both) for both in zip(a.ends(), b.ends(), strict=True))
    if result.undefined is not None:
        for each in (a, b):
            decides = ~each.ends()[1] if name == "And" else each.ends()[0]
            result.undefined = result.undefined * ~(
                decides if each.undefined is None else decides & (each.undefined == 0)
            )
    return result


@componentwise("OpLogicalNot")
def _not(machine: Machine, step: Step, value: Value) -> Value:
    return exact(~value.data, [value])


@componentwise("OpLogicalAnd", "OpLogicalOr", "OpLogicalNotEqual", "OpLogicalEqual")
def _logical(machine: Machine, step: Step, a: Value, b: Value) -> Value:
    name = step.name.removeprefix("OpLogical")
    result = logical("Xor" if name.endswith("Equal") else name, a, b)
    return _not(machine, step, result) if name == "Equal" else result


@instruction("OpAny", "OpAll")
def _any_or_all(machine: Machine, step: Step) -> Any:
    return reduce(lambda a, b: logical("Or" if step.name == "OpAny" else "And", a, b), machine[step.instruction.vector])


def choose(machine: Machine, step: Step, condition: Value, first: Any, second: Any, type: Any) -> Any:
    where = condition.data
    taken = (first if where.item() else second) if where.size == 1 else machine.merge(where, first, second, type)
    codes = machine.unpredictable(step, condition, "a condition")
    return (
        taken if codes is None else either(machine, step, codes, taken, machine.merge(where, second, first, type), type)
    )


@instruction("OpSelect")
def _select(machine: Machine, step: Step) -> Any:
    condition, first, second = machine.operands(step)
    if isinstance(condition, tuple):
        return tuple(
            choose(machine, step, *each, step.type.item) for each in zip(condition, first, second, strict=True)
        )
    return choose(machine, step, condition, first, second, step.type)
