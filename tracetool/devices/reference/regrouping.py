"""Sums and products that a compiler may regroup with the operations that gave their operands.

`Real` allows for the usual rounding errors of that. Here is what only the operands' makeup shows.
"""

import itertools

import numpy as np

from tracetool.devices.reference.lanes import Array
from tracetool.devices.reference.machine import Machine
from tracetool.devices.reference.makeup import Makeup
from tracetool.devices.reference.program import Step
from tracetool.devices.reference.reals import Real
from tracetool.devices.reference.values import Value

_MOST_PARTS = 8


def may_overflow(machine: Machine, step: Step, value: Value, where: Array) -> Value:
    """The range still tells a right result, but one outside it is no longer wrong."""
    return machine.mark(step, value, where, "may overflow on the way, in an evaluation that Vulkan allows", "feature")


def add(machine: Machine, step: Step, first: Value, second: Value, *, subtracts: bool = False) -> Value:
    x, y = machine.real(step, first), machine.real(step, second)
    rules, operands = x.rules, (first, second)
    if not rules.bounds:
        return machine.float_result(step, x - y if subtracts else x + y, operands)
    cancelled = [each.makeup.cancelled for each in operands if each.makeup and each.makeup.cancelled is not None]
    if cancelled and not rules.precise:
        # (x + 1000) + 0.1 may become x + 1000.1.
        exact = rules.format.sums_exactly(x.magnitude + y.magnitude + sum(cancelled), [x.center, y.center])
        x = _widened(x, sum(cancelled) * ~(exact & (x.low == x.high) & (y.low == y.high)))
    real = x - y if subtracts else x + y
    value = machine.float_result(step, real, operands)
    if not rules.precise and (overflows := _factoring_overflows(first, second, rules.format.largest)) is not None:
        value = may_overflow(machine, step, value, overflows)
    if (exact := real.low == real.high).any():
        excess = np.where(exact, x.magnitude + y.magnitude - np.abs(real.center) + sum(cancelled), 0.0)
        if (excess > 0).any():
            value.makeup = Makeup((value.data,), cancelled=np.fmax(excess, 0.0))
    return value


def multiply(machine: Machine, step: Step, first: Value, second: Value, *, divides: bool = False) -> Value:
    x, y = machine.real(step, first), machine.real(step, second)
    rules, operands = x.rules, (first, second)
    if not rules.bounds:
        return machine.float_result(step, x / y if divides else x * y, operands)
    ours, theirs = first.made_of(), second.made_of()
    if not rules.precise:
        x, y = _distributed(x, ours, None if divides else y), y if divides else _distributed(y, theirs, x)
    real = x / y if divides else x * y
    if len(ours.parts + theirs.parts) > _MOST_PARTS:
        ours, theirs = Makeup((first.data,)), Makeup((second.data,))
    above, below = (theirs.divisors, theirs.factors) if divides else (theirs.factors, theirs.divisors)
    makeup = Makeup(ours.factors + above, ours.divisors + below)
    if rules.precise or len(makeup.parts) < 3:
        value = machine.float_result(step, real, operands)
    else:
        real, overflows = _in_any_order(real, makeup)
        value = may_overflow(machine, step, machine.float_result(step, real, operands), overflows)
    value.makeup = makeup
    return value


def _widened(real: Real, size: Array) -> Real:
    """By the rounding error of numbers of this size."""
    slack = size * (real.rules.format.epsilon / 2)
    return Real(real.rules, real.center, real.low - slack, real.high + slack) if slack.any() else real


def _distributed(real: Real, makeup: Makeup, factor: Real | None) -> Real:
    """(x - 100) * c may become x * c - 100 * c, which rounds those products. Quotients are never exact."""
    if makeup.cancelled is None:
        return real
    if factor is None:
        return _widened(real, makeup.cancelled)
    # A factor that gives an exact product with an odd number does so with every smaller whole number.
    product = factor.center * (2 * np.ceil(real.magnitude + makeup.cancelled) + 1)
    exact = (factor.low == factor.high) & (real.rules.format.down(product) == product)
    return _widened(real, makeup.cancelled * ~exact)


def _in_any_order(real: Real, makeup: Makeup) -> tuple[Real, Array]:
    """The range if some of the parts may underflow together, and where some may overflow."""
    format = real.rules.format
    rise: Array = np.ones(())
    fall: Array = np.ones(())
    for index, part in enumerate(makeup.parts):
        size = np.abs(part.astype(np.float64))
        size = np.where((size > 0) & (size < np.inf), size if index < len(makeup.factors) else 1 / size, 1.0)
        rise, fall = rise * np.maximum(size, 1.0), fall * np.minimum(size, 1.0)
    underflows = (fall < format.tiny) & (real.center != 0)
    if underflows.any():
        # They are flushed to zero, or rounded as a denormal.
        slack = np.copysign(rise * (format.tiny * format.epsilon), real.center)
        ends = [real.low, real.high, real.low + slack, real.high + slack, np.zeros(())]
        real = real.hull(real.center, [np.where(underflows, end, real.low) for end in ends] + [real.high])
    # NVIDIA computes a / (b / c) as (a * c) / b. Under the line, it is the reciprocal that must be a normal number.
    limit = 1 / format.tiny if makeup.divisors else format.largest
    return real, (rise > limit) & (np.abs(real.center) <= format.largest)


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
