"""Shifts and bitwise operations. Shaders pack floats with them, so whole bytes keep their bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracetool.reference.instructions.integers import exact, mark_wrapping, numbers, ranged
from tracetool.reference.instructions.table import componentwise
from tracetool.reference.lanes import Array
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step
from tracetool.reference.values import (
    HIGH,
    KINDS,
    LOW,
    RAW,
    SIGNED,
    UNDEFINED,
    Planes,
    Value,
    bytes_of,
    codes_of,
    kind_of,
    tainted,
    words_of,
)

_NO_KIND = 0xFF
"""In `kinds`: a byte that belongs to no element, so nothing is known about it."""


def is_packed(value: Value) -> bool:
    """Whether it holds inexact elements that are narrower than itself."""
    if value.kinds is None:
        return False
    size = value.data.itemsize
    whole = [0, kind_of(value.data.dtype), kind_of(np.dtype(f"f{max(size, 2)}"))]
    return not np.isin(value.kinds, np.array(whole[: 2 + (size > 1)], value.kinds.dtype)).all()


def _as_byte(value: Value) -> Value:
    """A range within the lowest byte, as that byte's, so that it can be packed beside others."""
    if value.low is None or value.kinds is not None or value.data.itemsize == 1:
        return value
    open_bits = _open_bits(value)
    if (open_bits > 0xFF).any():
        return value
    kinds = ((open_bits != 0) * kind_of(RAW[1])).astype(value.data.dtype)
    return Value(value.data, value.low, value.high, value.undefined, kinds)


def _smeared(bits: Array) -> Array:
    """The bits, with every one below the highest set too."""
    for power in range((8 * bits.itemsize).bit_length() - 1):
        bits = bits | bits >> (1 << power)
    return bits


def _open_bits(value: Value) -> Array:
    low, high = value.ends()
    return np.where(low > high, ~low.dtype.type(0), _smeared(low ^ high))


def _bytes(planes: Planes, index: int) -> Any:
    plane = planes[index]
    return np.uint8(0) if plane is None else bytes_of(plane)


def bitwise(name: str, a: Value, b: Value) -> Value:
    """`name` is And, Or or Xor."""
    data = {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor}[name](a.data, b.data)
    if a.low is None and b.low is None and a.undefined is None and b.undefined is None:
        return Value(data)
    if is_packed(a) or is_packed(b):
        a, b = _as_byte(a), _as_byte(b)
    size, ours, theirs = data.itemsize, a.planes(), b.planes()

    def sure(value: Value, planes: Planes, byte: int) -> Any:
        return (bytes_of(value.data) == byte) & (_bytes(planes, KINDS) == 0) & (_bytes(planes, UNDEFINED) == 0)

    neutral = 0xFF if name == "And" else 0
    settled = (sure(a, ours, neutral ^ 0xFF) | sure(b, theirs, neutral ^ 0xFF)) & (name != "Xor")
    undefined = words_of(np.maximum(_bytes(ours, UNDEFINED), _bytes(theirs, UNDEFINED)) * ~settled, size)
    if is_packed(a) or is_packed(b) or not (a.low is not None or b.low is not None):
        passes = sure(a, ours, neutral) | sure(b, theirs, neutral)
        low, high, kinds = (_bytes(ours, index) | _bytes(theirs, index) for index in (LOW, HIGH, KINDS))
        kinds = np.where(passes, kinds, (kinds != 0) * np.uint8(_NO_KIND))
        moved = [words_of(each * ~settled, size) for each in (low * passes, high * passes, kinds)]
        return Value.of_planes([data, *moved, undefined], data.dtype)

    a_open, b_open = _open_bits(a), _open_bits(b)
    open_bits = a_open | b_open
    if name != "Xor":
        a_free, b_free = (a.data, b.data) if name == "And" else (~a.data, ~b.data)
        open_bits = open_bits & (a_free | a_open) & (b_free | b_open)
    return Value(data, data & ~open_bits, data | open_bits, undefined if undefined.any() else None)


@componentwise("OpBitwiseAnd", "OpBitwiseOr", "OpBitwiseXor")
def _bitwise(machine: Machine, step: Step, a: Value, b: Value) -> Value:
    return bitwise(step.name.removeprefix("OpBitwise"), a, b)


@componentwise("OpNot")
def _not(machine: Machine, step: Step, a: Value) -> Value:
    if a.low is None:
        return Value(~a.data, undefined=a.undefined)
    low, high = a.ends()
    return Value(~a.data, ~high, ~low, a.undefined)


@componentwise("OpShiftLeftLogical", "OpShiftRightLogical", "OpShiftRightArithmetic")
def _shift(machine: Machine, step: Step, value: Value, amount: Value) -> Value:
    signed, is_left = step.name.endswith("Arithmetic"), "Left" in step.name
    base, width = numbers(value, signed), 8 * value.data.itemsize
    shift, places = np.left_shift if is_left else np.right_shift, (amount.data & width - 1).astype(base.dtype)
    if is_left and value.low is not None and not machine.mask.any(places & 7):
        value = _as_byte(value)
    moves_bytes = not signed and amount.low is None and (value.undefined is not None or value.kinds is not None)
    if moves_bytes and not machine.mask.any(places & 7) and (value.low is None or is_packed(value)):
        moved = [plane if plane is None else shift(plane, places) for plane in value.planes()]
        result = tainted(Value.of_planes(moved, base.dtype), codes_of([amount]))
    elif amount.low is None:
        power = 1.0 if is_left else -1.0
        result = ranged(shift(base, places), [value, amount], signed, lambda x, by: np.floor(x * np.exp2(by * power)))
    else:
        result = exact(shift(base, places), [value, amount])
    if is_left and step.decorations:
        result = mark_wrapping(machine, step, result, [value], lambda x: x << places.astype(x.dtype))
    return machine.mark(step, result, amount.data >= width, f"shifts by {width} bits or more")


def _field(base: Value, offset: Value, count: Value) -> tuple[Array, Array, Array]:
    """Where it starts, its ones, and whether it ends past the word."""
    dtype = base.data.dtype
    ones = ~(~dtype.type(0) << count.data.astype(dtype))
    return offset.data.astype(dtype), ones, offset.data.astype(np.float64) + count.data > 8 * dtype.itemsize


@componentwise("OpBitFieldInsert")
def _insert_field(machine: Machine, step: Step, base: Value, part: Value, offset: Value, count: Value) -> Value:
    start, ones, outside = _field(base, offset, count)
    if (start & 7).any() or not (part.low is None or is_packed(part)):
        moved = exact(part.data << start, [part])
    else:
        moved = Value.of_planes([each if each is None else each << start for each in part.planes()], start.dtype)
    field = exact(ones << start, [offset, count])
    result = bitwise("Or", bitwise("And", base, _not(machine, step, field)), bitwise("And", moved, field))
    return machine.mark(step, result, outside, "has a field that ends past the word")


@componentwise("OpBitFieldUExtract", "OpBitFieldSExtract")
def _extract_field(machine: Machine, step: Step, base: Value, offset: Value, count: Value) -> Value:
    start, ones, outside = _field(base, offset, count)
    field = bitwise("And", base, exact(ones << start, [offset, count]))
    data = field.data >> start
    if step.name == "OpBitFieldSExtract":
        sign = ones ^ ones >> 1
        data = (data ^ sign) - sign
    return machine.mark(step, exact(data, [field, offset]), outside, "has a field that ends past the word")


def _reverse(bits: Array) -> Array:
    flipped = np.packbits(np.unpackbits(bytes_of(bits), axis=-1)[..., ::-1], axis=-1)
    return words_of(flipped, bits.itemsize)


def highest_bit(bits: Array) -> Array:
    """-1 for zero."""
    return np.asarray(np.bitwise_count(_smeared(bits)).astype(np.int64) - 1)


_COUNTS: dict[str, Callable[[Array], Array]] = {
    "OpBitReverse": _reverse,
    "OpBitCount": np.bitwise_count,
    "FindILsb": lambda bits: highest_bit(bits & -bits),
    "FindUMsb": highest_bit,
    "FindSMsb": lambda bits: highest_bit(np.where(bits.view(SIGNED[bits.itemsize]) < 0, ~bits, bits)),
}


@componentwise(*_COUNTS)
def _count(machine: Machine, step: Step, value: Value) -> Value:
    return exact(_COUNTS[step.name](value.data).astype(step.dtype), [value])
