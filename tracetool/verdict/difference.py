"""Statistics of the difference between two versions of a buffer."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ElementType
from tracetool.verdict.results import BufferResult, Element, Number, Specials
from tracetool.verdict.views import View, as_numbers

_BLOCK = 1 << 18


def unchanged(view: View) -> BufferResult:
    view, shape = view.whole, view.buffer.shape if view.buffer else None
    return BufferResult(*view.place, shape=shape if shape and math.prod(shape) == view.count else None)


def describe(view: View, expected: NDArray[Any], actual: NDArray[Any], wrong: NDArray[np.bool_]) -> BufferResult:
    """The statistics of the elements that `wrong` marks. `expected` and `actual` are bits."""
    if not wrong.any():
        return unchanged(view)
    type = view.type
    worst, largest, max_ulp = 0, -1.0, 0
    for start in range(0, wrong.size, _BLOCK):
        places = start + np.flatnonzero(wrong[start : start + _BLOCK])
        if places.size:
            errors, steps = _errors(expected[places], actual[places], type)
            max_ulp = max(max_ulp, int(steps.max()))
            if errors.max() > largest:
                worst, largest = int(places[errors.argmax()]), errors.max()
    worst_element = _element(worst, expected, actual, view)
    is_float = type.kind == "float"
    return replace(
        unchanged(view),
        mismatched=int(np.count_nonzero(wrong)),
        first=_element(int(wrong.argmax()), expected, actual, view),
        worst=worst_element,
        max_abs_error=worst_element.abs_error,
        max_ulp_error=max_ulp if is_float else None,
        expected_specials=_specials(expected, type) if is_float else None,
        actual_specials=_specials(actual, type) if is_float else None,
    )


def ulp_distance(first: NDArray[Any], second: NDArray[Any], type: ElementType) -> NDArray[Any]:
    """Representable values from one float to the other, given as bits. The two zeros count as one."""
    sign = np.uint64(1 << type.bits - 1)
    a, b = first.astype(np.uint64), second.astype(np.uint64)
    low, high = np.minimum(a & ~sign, b & ~sign), np.maximum(a & ~sign, b & ~sign)
    return np.asarray(np.where((a ^ b) & sign, high + low, high - low))


def tolerated_error(
    expected: NDArray[Any], actual: NDArray[Any], type: ElementType, rtol: float, atol: float, ulp: int
) -> NDArray[np.float32]:
    """The errors of floats in units of the wider of `atol + rtol * |expected|` and `ulp`. NaN equals NaN."""
    found = np.zeros(expected.size, np.float32)
    for start in range(0, expected.size, _BLOCK):
        part = slice(start, start + _BLOCK)
        errors, steps = _errors(expected[part], actual[part], type)
        with np.errstate(all="ignore"):
            ratio = np.fmin(errors / (atol + rtol * np.abs(as_numbers(expected[part], type))), steps / np.float64(ulp))
            ratio = np.where(ratio > 1, np.maximum(ratio, 1.001), ratio)
            found[part] = np.where(errors == 0, 0, np.where(np.isinf(errors), np.inf, ratio))
    return found


def _errors(expected: NDArray[Any], actual: NDArray[Any], type: ElementType) -> tuple[NDArray[Any], NDArray[Any]]:
    """Absolute errors, where NaN against a number is infinite, and ULP errors, where it does not count."""
    a, b = as_numbers(expected, type), as_numbers(actual, type)
    if type.kind != "float":
        # In unsigned arithmetic the difference is exact, even from the least s64 to the greatest.
        errors = np.maximum(a, b).view(type.raw_dtype) - np.minimum(a, b).view(type.raw_dtype)
        return errors, errors
    with np.errstate(all="ignore"):
        errors = np.abs(a - b)
    one_nan = np.isnan(a) != np.isnan(b)
    errors = np.where(np.isnan(errors), np.where(one_nan, np.inf, 0.0), errors)
    return errors, np.where(np.isnan(a) | np.isnan(b), 0, ulp_distance(expected, actual, type))


def _element(index: int, expected: NDArray[Any], actual: NDArray[Any], view: View) -> Element:
    type = view.type
    pair = expected[index : index + 1], actual[index : index + 1]
    error, steps = (each.item() for each in _errors(*pair, type))
    a, b = (as_numbers(bits, type).item() for bits in pair)
    has_ulp = type.kind == "float" and not (math.isnan(a) or math.isnan(b))
    a_bits, b_bits = (f"0x{bits.item():0{2 * type.size}x}" for bits in pair)
    return Element(
        view.first + index, _number(a), _number(b), a_bits, b_bits, _number(error), steps if has_ulp else None
    )


def _number(value: float) -> Number:
    return value if math.isfinite(value) else str(value)


def _specials(bits: NDArray[Any], type: ElementType) -> Specials:
    nan = infinity = 0
    for start in range(0, bits.size, _BLOCK):
        values = as_numbers(bits[start : start + _BLOCK], type)
        nan, infinity = nan + int(np.isnan(values).sum()), infinity + int(np.isinf(values).sum())
    return Specials(nan, infinity)
