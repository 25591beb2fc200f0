"""Conversions, bit casts and packing."""

from dataclasses import replace
from typing import Any

import numpy as np

from tracetool.errors import UnsupportedError
from tracetool.reference import work
from tracetool.reference.fused_steps import fused_step
from tracetool.reference.instructions.bits import is_packed
from tracetool.reference.instructions.integers import extent, numbers, ranged
from tracetool.reference.instructions.table import componentwise, instruction
from tracetool.reference.intervals import HALF, Interval
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step
from tracetool.reference.values import RAW, SIGNED, DType, Narrowed, Value, reinterpret, undefined_of
from tracetool.spirv import types

_F16, _F32 = np.dtype(np.float16), np.dtype(np.float32)


@fused_step
def convert_float(machine: Machine, step: Step, value: Value, dtype: DType, *, any_mode: bool = False) -> Value:
    rules, source = machine.rules(step, dtype), machine.interval(step, value)
    if value.data.itemsize == 1 and dtype == _F16:
        # Vulkan demands that the denormals of fp8 survive this conversion.
        source = Interval.of(value, replace(source.rules, keeps_denormals=True))
    if any_mode:
        rules = replace(rules, mode=None)
    interval = _saturated(step, Interval(rules, source.center, source.low, source.high))
    is_wider = dtype.itemsize > value.data.itemsize and rules.format.dtype == dtype
    result = machine.float_result(step, interval if is_wider else interval.rounded(), [value], dtype)
    if is_wider or rules.mode is None or rules.precise or not machine.bounds:
        return result
    either = interval.within(interval.center, interval.low, interval.high)
    return Narrowed(result, either.low.astype(dtype), either.high.astype(dtype))


def _saturated(step: Step, interval: Interval) -> Interval:
    if "SaturatedToLargestFloat8NormalConversionEXT" not in step.decorations:
        return interval
    largest = interval.rules.format.largest
    return interval.monotone(lambda each: np.clip(each, -largest, largest))


@componentwise("OpFConvert")
def _float_to_float(machine: Machine, step: Step, value: Value) -> Value:
    return convert_float(machine, step, value, step.dtype)


@componentwise("OpQuantizeToF16")
def _quantize(machine: Machine, step: Step, value: Value) -> Value:
    half = convert_float(machine, step, value, _F16, any_mode=True)
    half.data = HALF.flushed(half.data)
    return convert_float(machine, step, half, step.dtype)


def _interval_of_integer(machine: Machine, step: Step, value: Value, signed: bool, dtype: DType) -> Interval:
    rules, center = machine.rules(step, dtype), numbers(value, signed).astype(np.float64)
    interval = Interval(rules, center)
    if value.low is not None:
        interval = Interval(rules, center, *(end.astype(np.float64) for end in extent(value, signed)))
    interval = _saturated(step, interval)
    if value.data.itemsize == 8 and machine.bounds:
        return interval.within(
            interval.center,
            interval.low,
            interval.high,
            np.where(np.abs(center) < 2.0**53, 0, np.abs(center) * 2.0**-52),
        )
    is_exact = 8 * value.data.itemsize <= rules.format.fraction_bits + 1 or (
        value.low is None and (np.abs(center) <= 2 / rules.format.epsilon).all()
    )
    return interval if is_exact else interval.rounded()


@componentwise("OpConvertUToF", "OpConvertSToF")
@fused_step
def _integer_to_float(machine: Machine, step: Step, value: Value) -> Value:
    interval = _interval_of_integer(machine, step, value, step.name == "OpConvertSToF", step.dtype)
    return machine.float_result(step, interval, [value])


def _integer_of_interval(machine: Machine, step: Step, interval: Interval, source: Value, dtype: DType) -> Value:
    """The integer that an interval gives when it is rounded towards zero. `dtype` has the sign."""
    machine.run.meter.charge(work.FLOAT, interval.center.size)
    limits, unsigned = np.iinfo(dtype), RAW[dtype.itemsize]

    def fits(number: Any) -> Any:
        return (np.trunc(number) >= float(limits.min)) & (np.trunc(number) < float(limits.max + 1))

    def converted(number: Any) -> Any:
        return np.where(fits(number), number, 0).astype(dtype).view(unsigned)

    result = Value(converted(interval.center), undefined=undefined_of([source], dtype.itemsize))
    if interval.low is not interval.high:
        known = fits(interval.low) & fits(interval.high)
        low, high = (
            np.where(known, converted(interval.low), 0),
            np.where(known, converted(interval.high), ~unsigned.type(0)),
        )
        if machine.mask.any(low != high):
            result.low, result.high = low, high
    return machine.mark(step, result, ~fits(interval.center), "converts a float that the integer type cannot hold")


@componentwise("OpConvertFToU", "OpConvertFToS")
def _float_to_integer(machine: Machine, step: Step, value: Value) -> Value:
    dtype = (SIGNED if step.name == "OpConvertFToS" else RAW)[step.dtype.itemsize]
    return _integer_of_interval(machine, step, machine.interval(step, value), value, dtype)


@componentwise("OpUConvert", "OpSConvert", "OpConvertPtrToU", "OpConvertUToPtr")
def _integer_to_integer(machine: Machine, step: Step, value: Value) -> Value:
    signed, dtype = step.name == "OpSConvert", step.dtype
    widens = dtype.itemsize > value.data.itemsize
    keeps_bytes = value.low is None or (value.kinds is not None if widens else is_packed(value))
    if keeps_bytes and not (signed and widens):
        return Value.of_planes([each if each is None else each.astype(dtype) for each in value.planes()], dtype)
    if not widens and value.low is not None:
        # Truncation ignores the sign, and a small range around zero is whole only as signed numbers.
        signed = True
    return ranged(numbers(value, signed).astype(dtype), [value], signed, np.positive)


@instruction("OpBitcast")
def _bitcast(machine: Machine, step: Step) -> Any:
    value = machine[step.instruction.operand]
    if not isinstance(value, tuple | Value):
        raise UnsupportedError("the reference lacks OpBitcast on a pointer that is no device address")
    parts = reinterpret(value if isinstance(value, tuple) else [value], step.dtype)
    if isinstance(step.type, types.Sequential):
        return parts
    [result] = parts
    # An address forgets its pointee here.
    return result.with_undefined(result.undefined)


@instruction("PackHalf2x16")
def _pack_half(machine: Machine, step: Step) -> Value:
    [vector] = machine.operands(step)
    halves = [convert_float(machine, step, each, _F16, any_mode=True) for each in vector]
    return reinterpret(halves, RAW[4])[0]


@instruction("UnpackHalf2x16")
def _unpack_half(machine: Machine, step: Step) -> Any:
    return tuple(convert_float(machine, step, each, _F32) for each in reinterpret(machine.operands(step), _F16))


@instruction("PackDouble2x32")
def _pack_double(machine: Machine, step: Step) -> Value:
    [words] = machine.operands(step)
    return reinterpret(words, step.dtype)[0]


@instruction("UnpackDouble2x32")
def _unpack_double(machine: Machine, step: Step) -> Any:
    return reinterpret(machine.operands(step), step.dtype)


_NORMALIZED = {"Snorm4x8": SIGNED[1], "Unorm4x8": RAW[1], "Snorm2x16": SIGNED[2], "Unorm2x16": RAW[2]}


@instruction(*(f"Pack{name}" for name in _NORMALIZED))
def _pack_normalized(machine: Machine, step: Step) -> Value:
    dtype = _NORMALIZED[step.name.removeprefix("Pack")]
    most, parts = float(np.iinfo(dtype).max), []
    [vector] = machine.operands(step)
    for each in vector:
        interval = machine.interval(step, each).maximum(-1.0 if dtype.kind == "i" else 0.0).minimum(1.0) * most
        ends = (np.ceil(interval.low - 0.5), np.floor(interval.high + 0.5)) if machine.bounds else ()
        parts.append(
            _integer_of_interval(machine, step, Interval(interval.rules, np.rint(interval.center), *ends), each, dtype)
        )
    return reinterpret(parts, RAW[4])[0]


@instruction(*(f"Unpack{name}" for name in _NORMALIZED))
def _unpack_normalized(machine: Machine, step: Step) -> Any:
    dtype = _NORMALIZED[step.name.removeprefix("Unpack")]
    results = []
    for each in reinterpret(machine.operands(step), RAW[dtype.itemsize]):
        interval = _interval_of_integer(machine, step, each, dtype.kind == "i", _F32) / float(np.iinfo(dtype).max)
        results.append(machine.float_result(step, interval.maximum(-1.0), [each]))
    return tuple(results)
