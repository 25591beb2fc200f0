"""Converts numbers as people type them to the bits of an element type, and back."""

import builtins
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import BY_NUMPY_NAME, ELEMENT_TYPES, ElementType
from tracetool.errors import TraceError

Value = bool | int | float | str
"""A string is `inf`, `-inf`, `nan`, or `bits:0x7e01` for the bits of a float."""

_TYPE_NAMES = {
    **ELEMENT_TYPES,
    **BY_NUMPY_NAME,
    **{f"{name}_t": row for name, row in BY_NUMPY_NAME.items()},
    **{f"i{name[1:]}": row for name, row in ELEMENT_TYPES.items() if row.kind == "signed"},
    **{f"fp{name[1:]}": row for name, row in ELEMENT_TYPES.items() if name[0] == "f"},
    **{
        other: ELEMENT_TYPES[name]
        for other, name in {"half": "f16", "float": "f32", "double": "f64", "int": "s32", "uint": "u32"}.items()
    },
}


def element_type(name: str) -> ElementType:
    """The element type with this name: ours, NumPy's or GLSL's."""
    if name.lower() not in _TYPE_NAMES:
        raise TraceError(f"{name!r} is not a type; use one of {' '.join(ELEMENT_TYPES)}")
    return _TYPE_NAMES[name.lower()]


def to_array(values: Sequence[Value], type: ElementType) -> NDArray[Any]:
    """Floats are rounded to the nearest. A value that the type cannot hold is refused."""
    kinds = {*map(builtins.type, values)}
    if type.kind != "float":
        # Among whole numbers, only the extremes can be out of range.
        for value in (min(values), max(values)) if kinds == {int} else values:
            _integer(value, type)
        return np.array(values if kinds == {int} else [int(value) for value in values], type.dtype)
    try:
        wanted = np.array([_real(value) for value in values] if str in kinds else values, np.float64)
    except OverflowError:
        raise TraceError(f"a value does not fit in {type}") from None
    with np.errstate(all="ignore"):
        array = wanted.astype(type.dtype)
        if np.count_nonzero(finite := np.isfinite(array)) < array.size:
            for index in np.flatnonzero(~finite & (array.astype(np.float64) != wanted) & ~np.isnan(wanted)):
                raise TraceError(f"{values[int(index)]} does not fit in {type}")
    for place, value in enumerate(values if str in kinds else ()):
        if (bits := _bits(value)) is not None:
            array.view(type.raw_dtype)[place] = _integer(bits, ELEMENT_TYPES[f"u{type.bits}"])
    return array


def constant_bits(value: Value, type: ElementType | None) -> int:
    """The bits of a specialization constant, which is a Boolean if it has no `type`."""
    if type is None:
        if value not in (0, 1):
            raise TraceError(f"{value!r} is not true or false")
        return int(value)
    return int(to_array([value], type).view(type.raw_dtype)[0])


def constant_value(bits: int, type: ElementType | None) -> Value:
    """The inverse of `constant_bits`."""
    if type is None:
        return bool(bits)
    number = np.array(bits, type.raw_dtype).view(type.dtype)[()]
    if type.kind != "float":
        return int(number)
    if not math.isfinite(number):
        return f"bits:{bits:#x}"
    shortest = float(str(number))
    return shortest if constant_bits(shortest, type) == bits else float(number)


def _integer(value: Value, type: ElementType) -> int:
    if isinstance(value, str) or (isinstance(value, float) and not value.is_integer()):
        raise TraceError(f"{value!r} is not a whole number, which {type} needs")
    lowest = -(1 << type.bits - 1) if type.kind == "signed" else 0
    if not lowest <= value < lowest + (1 << type.bits):
        raise TraceError(f"{value} does not fit in {type}")
    return int(value)


def _real(value: Value) -> float:
    try:
        return float(value) if _bits(value) is None else 0.0
    except (ValueError, OverflowError):
        raise TraceError(f"{value!r} is not a number") from None


def _bits(value: Value) -> int | None:
    found = isinstance(value, str) and re.fullmatch(r"bits:0x([0-9a-fA-F]{1,16})", value)
    return int(found[1], 16) if found else None
