"""Sums and products that a compiler may regroup with the operations that gave their operands.

`Interval` allows for the rounding errors of that. Here is what may overflow or underflow on the way. A product is
followed through variables, branches, calls and the latest store to a memory, and into `dot`, `fma`, `mix` and `exp`.
"""

import itertools
from collections.abc import Iterable
from functools import reduce

import numpy as np

from tracetool.reference.factorization import Factorization
from tracetool.reference.fused_steps import fused_step
from tracetool.reference.intervals import Interval
from tracetool.reference.lanes import Array
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step
from tracetool.reference.values import Value

_MOST_PARTS = 8


def may_overflow(machine: Machine, step: Step, value: Value, where: Array) -> Value:
    """The range still tells a right result, but one outside it is no longer wrong."""
    return machine.mark(step, value, where, "may overflow on the way, in an evaluation that Vulkan allows", "feature")


@fused_step
def add(machine: Machine, step: Step, first: Value, second: Value, *, subtracts: bool = False) -> Value:
    x, y = machine.interval(step, first), machine.interval(step, second)
    value = machine.float_result(step, x - y if subtracts else x + y, (first, second))
    if not x.rules.bounds or x.rules.precise:
        return value
    overflows = _factoring_overflows(first, second, x.rules.format.largest)
    return value if overflows is None else may_overflow(machine, step, value, overflows)


@fused_step
def multiply(machine: Machine, step: Step, first: Value, second: Value, *, divides: bool = False) -> Value:
    x, y = machine.interval(step, first), machine.interval(step, second)
    interval, operands = x / y if divides else x * y, (first, second)
    if not interval.rules.bounds:
        return machine.float_result(step, interval, operands)
    factorization = _joined(first, second, divides=divides)._replace(cancelled=interval.cancelled)
    if interval.rules.precise or len(factorization.parts) < 3:
        value = machine.float_result(step, interval, operands)
    else:
        interval, overflows = _regrouped(interval, factorization)
        value = may_overflow(machine, step, machine.float_result(step, interval, operands), overflows)
    value.factorization = factorization
    return value


def with_products(machine: Machine, step: Step, value: Value, products: Iterable[tuple[Value, Value]]) -> Value:
    """The result of an instruction that multiplies these pairs inside, as `dot` does. Compilers regroup those too."""
    for first, second in products if machine.bounds else ():
        if (
            len((factorization := _joined(first, second)).parts) > 2
            and not (interval := machine.interval(step, value)).rules.precise
        ):
            value = may_overflow(machine, step, value, _regrouped(interval, factorization)[1])
    return value


def _joined(first: Value, second: Value, *, divides: bool = False) -> Factorization:
    ours, theirs = first.made_of(), second.made_of()
    if len(ours.parts + theirs.parts) > _MOST_PARTS:
        ours, theirs = Factorization((first.data,)), Factorization((second.data,))
    above, below = (theirs.divisors, theirs.factors) if divides else (theirs.factors, theirs.divisors)
    return Factorization(ours.factors + above, ours.divisors + below)


def _regrouped(interval: Interval, factorization: Factorization) -> tuple[Interval, Array]:
    sizes = [*map(size_of, factorization.factors), *(1 / size_of(each) for each in factorization.divisors)]
    rise, fall = (reduce(np.multiply, (side(each, 1) for each in sizes)) for side in (np.maximum, np.minimum))
    return in_any_order(interval, rise, fall, divides=bool(factorization.divisors))


def size_of(numbers: Array) -> Array:
    """The magnitude, and 1 where that is zero or not finite."""
    size = np.abs(numbers.astype(np.float64))
    return np.where((size > 0) & (size < np.inf), size, 1.0)


def in_any_order(interval: Interval, rise: Array, fall: Array, *, divides: bool = False) -> tuple[Interval, Array]:
    """A product's range if some of its parts may underflow together, and where some may overflow.

    `rise` and `fall` are the products of the parts' magnitudes above 1, and of those below.
    """
    format = interval.rules.format
    underflows = (fall < format.tiny) & (interval.center != 0)
    if underflows.any():
        # They are flushed to zero, or rounded as a denormal.
        slack = np.copysign(rise * (format.tiny * format.epsilon), interval.center)
        ends = [interval.low, interval.high, interval.low + slack, interval.high + slack, np.zeros(())]
        interval = interval.hull(
            interval.center, [np.where(underflows, end, interval.low) for end in ends] + [interval.high]
        )
    # NVIDIA computes a / (b / c) as (a * c) / b. Under the line, it is the reciprocal that must be a normal number.
    limit = 1 / format.tiny if divides else format.largest
    return interval, (rise > limit) & (np.abs(interval.center) <= format.largest)


def _factoring_overflows(first: Value, second: Value, largest: float) -> Array | None:
    """Where x * y + x * z does once it is x * (y + z)."""
    ours, theirs = first.made_of().parts, second.made_of().parts
    if len(ours) != 2 or len(theirs) != 2 or not any((np.abs(each) > largest / 2).any() for each in ours + theirs):
        return None
    found: Array = np.zeros((), bool)
    for (x, y), (other_x, z) in itertools.product(itertools.permutations(ours), itertools.permutations(theirs)):
        size = np.abs(y.astype(np.float64)) + np.abs(z)
        found = found | ((np.abs(x) == np.abs(other_x)) & (size > largest) & np.isfinite(y) & np.isfinite(z))
    return found
