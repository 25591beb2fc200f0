"""Integer arithmetic. It is exact, but an operand that came from a float may be a range."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tracetool.reference.instructions.table import componentwise, each_component, instruction
from tracetool.reference.lanes import SUBGROUP, Array, compact
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step
from tracetool.reference.values import RAW, SIGNED, DType, Value, anything, undefined_of

Function = Callable[..., Array]


def numbers(value: Value, signed: bool) -> Array:
    return value.signed if signed else value.data


def extent(value: Value, signed: bool) -> tuple[Array, Array]:
    """The least and the greatest number that it may be."""
    dtype = (SIGNED if signed else RAW)[value.data.itemsize]
    low, high = (end.view(dtype) for end in value.ends())
    if value.low is None:
        return low, high
    wraps, limits = low > high, np.iinfo(dtype)
    return np.where(wraps, limits.min, low), np.where(wraps, limits.max, high)


def exact(data: Array, operands: Sequence[Value]) -> Value:
    """An integer result, which is exact where its operands are, and may be anything elsewhere."""
    if data.dtype.kind == "i":
        data = data.view(RAW[data.itemsize])
    for each in operands:
        if each.low is not None or each.undefined is not None:
            break
    else:
        return Value(data)
    undefined = undefined_of(operands, data.itemsize)
    uncertain = [where for each in operands if (where := each.uncertain()) is not None and where.any()]
    return (
        anything(data, reduce(np.logical_or, uncertain), undefined) if uncertain else Value(data, None, None, undefined)
    )


def ranged(data: Array, operands: Sequence[Value], signed: bool, function: Function) -> Value:
    """A result whose extremes lie at the operands' extremes. `function` gives it in f64, without wrapping."""
    result = exact(data, operands)
    if result.low is None or result.high is None:
        return result
    corners = itertools.product(*([end.astype(np.float64) for end in extent(each, signed)] for each in operands))
    ends = [function(*corner) for corner in corners]
    low, high = reduce(np.minimum, ends), reduce(np.maximum, ends)
    narrow = (
        (result.low != result.high) & (high - low < 2.0 ** (8 * data.itemsize)) & (np.maximum(-low, high) < 2.0**53)
    )
    dtype = result.data.dtype
    result.low = np.where(narrow, low.astype(np.int64).astype(dtype), result.low)
    result.high = np.where(narrow, high.astype(np.int64).astype(dtype), result.high)
    return result


def add(a: Value, b: Value) -> Value:
    result = exact(a.data + b.data, [a, b])
    if result.low is not None and result.high is not None:
        (a_low, a_high), (b_low, b_high) = a.ends(), b.ends()
        fits = a_high - a_low <= ~(b_high - b_low)
        result.low, result.high = (
            np.where(fits, a_low + b_low, result.low),
            np.where(fits, a_high + b_high, result.high),
        )
    return result


def negate(a: Value) -> Value:
    result = exact(-a.data, [a])
    if result.low is not None:
        result.high, result.low = (-end for end in a.ends())
    return result


def multiply(a: Value, b: Value) -> Value:
    result = ranged(a.data * b.data, (a, b), True, np.multiply)
    if result.undefined is not None:
        for each in (a, b):
            if each.undefined is None and each.low is None:
                result.undefined = result.undefined * (each.data != 0)
    return result


def extreme(function: Function, signed: bool) -> Callable[[Value, Value], Value]:
    return lambda a, b: ranged(function(numbers(a, signed), numbers(b, signed)), [a, b], signed, function)


def _absolute(a: Value) -> Value:
    result = extreme(np.maximum, True)(a, negate(a))
    return Value(np.abs(a.signed).view(a.data.dtype), result.low, result.high, result.undefined)


COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "IAdd": add,
    "IMul": multiply,
    "UMin": extreme(np.minimum, False),
    "UMax": extreme(np.maximum, False),
    "SMin": extreme(np.minimum, True),
    "SMax": extreme(np.maximum, True),
}
_ALWAYS_DEFINED: dict[str, Callable[..., Value]] = {
    "OpIAdd": add,
    "OpISub": lambda a, b: exact(a.data - b.data, [a, b]) if b.low is None is a.low else add(a, negate(b)),
    "OpIMul": multiply,
    "OpSNegate": negate,
    "SAbs": _absolute,
    "SSign": lambda a: ranged(np.sign(a.signed), [a], True, np.sign),
    **{name: COMBINE[name] for name in ("UMin", "UMax", "SMin", "SMax")},
}


@componentwise(*_ALWAYS_DEFINED)
def _arithmetic(machine: Machine, step: Step, *operands: Value) -> Value:
    result = _ALWAYS_DEFINED[step.name](*operands)
    if step.decorations and step.name in _UNWRAPPED:
        return mark_wrapping(machine, step, result, operands, _UNWRAPPED[step.name])
    return result


_UNWRAPPED: dict[str, Function] = {
    "OpIAdd": np.add,
    "OpISub": np.subtract,
    "OpIMul": np.multiply,
    "OpSNegate": np.negative,
    "SAbs": np.abs,
}


def mark_wrapping(machine: Machine, step: Step, result: Value, operands: Sequence[Value], function: Function) -> Value:
    """The result is undefined where it wraps although a decoration promises that it does not."""
    for decoration, signed in (("NoSignedWrap", True), ("NoUnsignedWrap", False)):
        if decoration in step.decorations:
            wide = np.int64 if result.data.itemsize < 8 else object  # Python's integers do not wrap.
            unwrapped = function(*(numbers(each, signed).astype(wide) for each in operands))
            wraps = np.asarray(unwrapped != numbers(result, signed).astype(wide), bool)
            result = machine.mark(step, result, wraps, f"overflows in spite of {decoration}")
    return result


@componentwise("UClamp", "SClamp")
def _clamp(machine: Machine, step: Step, value: Value, least: Value, most: Value) -> Value:
    sign = step.name[0]
    result = COMBINE[f"{sign}Min"](COMBINE[f"{sign}Max"](value, least), most)
    crossed = numbers(least, sign == "S") > numbers(most, sign == "S")
    return machine.mark(step, result, crossed, "clamps to an empty range")


def _unsigned_remainder(a: Array, b: Array) -> Array:
    """NumPy has vector code for the quotient by one number, and none for the remainder."""
    return np.asarray(a - a // b * b if b.size == 1 < a.size and b.item() else a % b)


_DIVISIONS: dict[str, Function] = {
    "OpUDiv": np.floor_divide,
    "OpUMod": _unsigned_remainder,
    "OpSDiv": lambda a, b: (a - np.fmod(a, b)) // b,
    "OpSRem": np.fmod,
    "OpSMod": np.remainder,
}


@componentwise(*_DIVISIONS)
def _divide(machine: Machine, step: Step, a: Value, b: Value) -> Value:
    signed = step.name[2] == "S"
    dividend, divisor = numbers(a, signed), numbers(b, signed)
    data = _DIVISIONS[step.name](dividend, divisor)
    if data.size > 1 and data.shape[SUBGROUP:] == (1, 1) and a.low is None is b.low:
        data = compact(data, range(SUBGROUP))  # Shaders take the ids of workgroups apart.
    if step.name.endswith("Div") and b.low is None:
        result = ranged(data, [a, b], signed, lambda x, y: np.trunc(x / y))
    else:
        result = exact(data, [a, b])
    if divisor.size > 1 or not divisor.item():
        result = machine.mark(step, result, divisor == 0, "divides by zero")
    if step.name in ("OpSRem", "OpSMod"):
        what = "has a negative operand, which only devices with VK_KHR_maintenance8 agree on"
        result = machine.mark(step, result, (dividend < 0) | (divisor < 0), what, "feature")
    if signed and (divisor == -1).any():
        result = machine.mark(step, result, (divisor == -1) & (dividend == np.iinfo(dividend.dtype).min), "overflows")
    return result


def _high_product(a: Array, b: Array, signed: bool) -> Array:
    half = a.dtype.type(4 * a.itemsize)
    mask = ~a.dtype.type(0) >> half
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    high: Array = (a >> half) * (b >> half) + (middle >> half) + (other >> half)
    if signed:
        high = high - b * (a.view(SIGNED[a.itemsize]) < 0) - a * (b.view(SIGNED[b.itemsize]) < 0)
    return high


_PAIRS: dict[str, tuple[Function, Function]] = {
    "OpIAddCarry": (np.add, lambda a, b: (a + b < a).astype(a.dtype)),
    "OpISubBorrow": (np.subtract, lambda a, b: (a < b).astype(a.dtype)),
    "OpUMulExtended": (np.multiply, lambda a, b: _high_product(a, b, False)),
    "OpSMulExtended": (np.multiply, lambda a, b: _high_product(a, b, True)),
}


@instruction(*_PAIRS)
def _extended(machine: Machine, step: Step) -> Any:
    def member(function: Function) -> Any:
        operands = machine.operands(step)
        return each_component(lambda _, __, a, b: exact(function(a.data, b.data), [a, b]), machine, step, operands)

    return tuple(map(member, _PAIRS[step.name]))


def saturated_sum(a: Array, b: Array) -> Array:
    """The saturating sum of two arrays of one integer type, signed or not."""
    total, limits = a + b, np.iinfo(a.dtype)
    return np.where((b > 0) & (total < a), limits.max, np.where((b < 0) & (total > a), limits.min, total))


def fits(wide: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray((wide >= limits.min) & (wide <= limits.max))


@instruction("OpSDot", "OpUDot", "OpSUDot", "OpSDotAccSat", "OpUDotAccSat", "OpSUDotAccSat")
def _dot(machine: Machine, step: Step) -> Value:
    signs = {"SD": (True, True), "UD": (False, False), "SU": (True, False)}[step.name[2:4]]
    operands: list[Value] = []
    vectors = []
    for id, signed in zip(step.operands, signs, strict=False):
        vector = machine[id]
        if isinstance(vector, tuple):
            operands += vector
            vectors.append([numbers(each, signed) for each in vector])
        else:
            operands.append(vector)
            vectors.append([(vector.data >> shift).astype(np.int8 if signed else np.uint8) for shift in (0, 8, 16, 24)])
    dtype = (SIGNED if signs[0] else RAW)[step.dtype.itemsize]
    pairs = list(zip(*vectors, strict=True))
    total = reduce(np.add, (a.astype(dtype) * b.astype(dtype) for a, b in pairs))
    if not step.name.endswith("AccSat"):
        return exact(total, operands)
    accumulator = machine[step.instruction.accumulator]
    result = exact(saturated_sum(total, accumulator.data.view(dtype)), [*operands, accumulator])
    wide = reduce(np.add, (a.astype(np.float64) * b for a, b in pairs))
    return machine.mark(step, result, ~fits(wide, dtype), "overflows before it saturates")
