"""Statistics of the difference between two versions of a buffer."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ElementType
from tracetool.verdict.results import BufferResult, Element, Specials, json_number
from tracetool.verdict.views import View, as_numbers

_BLOCK = 1 << 18


def unchanged(view: View) -> BufferResult:
    view, shape = view.whole if any(view.margins) else view, view.buffer.shape if view.buffer else None
    return BufferResult(*view.place, shape=shape if shape and math.prod(shape) == view.count else None)


def describe(view: View, expected: NDArray[Any], actual: NDArray[Any], wrong: NDArray[np.bool_]) -> BufferResult:
    """The statistics of the elements that `wrong` marks. `expected` and `actual` are bits."""
    count, type = int(np.count_nonzero(wrong)), view.type
    if not count:
        return unchanged(view)
    first = worst = None
    largest, max_ulp = -1.0, 0
    for start in range(0, wrong.size, _BLOCK):
        places = wrong[start : start + _BLOCK].nonzero()[0] + start
        if places.size:
            errors = _errors(expected[places], actual[places], type)
            max_ulp, at = max(max_ulp, int(errors.steps.max())), int(errors.absolute.argmax())
            first = first or _element(view, places, errors, 0)
            if errors.absolute[at] > largest:
                worst, largest = _element(view, places, errors, at), errors.absolute[at]
    assert worst
    whole = unchanged(view)
    place = whole.set, whole.binding, whole.element, whole.memory, whole.offset, whole.type, whole.compared
    floats = (max_ulp, _specials(expected, type), _specials(actual, type)) if type.kind == "float" else (None,) * 3
    return BufferResult(*place, count, whole.shape, first, worst, worst.abs_error, *floats)


def ulp_distance(first: NDArray[Any], second: NDArray[Any], type: ElementType) -> NDArray[Any]:
    """Representable values from one float to the other, given as bits. The two zeros count as one."""
    sign = np.uint64(1 << type.bits - 1)
    a, b = first.astype(np.uint64), second.astype(np.uint64)
    left, right = a & ~sign, b & ~sign
    low, high = np.minimum(left, right), np.maximum(left, right)
    return np.asarray(np.where((a ^ b) & sign, high + low, high - low))


def tolerated_error(
    expected: NDArray[Any], actual: NDArray[Any], type: ElementType, rtol: float, atol: float, ulp: int
) -> NDArray[np.float32]:
    """The errors of floats in units of the wider of `atol + rtol * |expected|` and `ulp`. NaN equals NaN."""
    found = np.zeros(expected.size, np.float32)
    for start in range(0, expected.size, _BLOCK):
        part = slice(start, start + _BLOCK)
        errors, steps, numbers, *_ = _errors(expected[part], actual[part], type)
        with np.errstate(all="ignore"):
            ratio = np.fmin(errors / (atol + rtol * np.abs(numbers)), steps / np.float64(ulp))
            ratio = np.where(ratio > 1, np.maximum(ratio, 1.001), ratio)
            found[part] = np.where(errors == 0, 0, np.where(np.isinf(errors), np.inf, ratio))
    return found


class _Errors(NamedTuple):
    absolute: NDArray[Any]
    """NaN against a number is infinite."""
    steps: NDArray[Any]
    """In ULP. NaN does not count."""
    expected: NDArray[Any]
    actual: NDArray[Any]
    bits: tuple[NDArray[Any], NDArray[Any]]


def _errors(expected: NDArray[Any], actual: NDArray[Any], type: ElementType) -> _Errors:
    a, b = as_numbers(expected, type), as_numbers(actual, type)
    if type.kind != "float":
        # In unsigned arithmetic the difference is exact, even from the least s64 to the greatest.
        errors = np.maximum(a, b).view(type.raw_dtype) - np.minimum(a, b).view(type.raw_dtype)
        return _Errors(errors, errors, a, b, (expected, actual))
    with np.errstate(all="ignore"):
        errors = np.abs(a - b)
    steps = ulp_distance(expected, actual, type)
    if np.count_nonzero(unordered := np.isnan(errors)):
        errors = np.where(unordered, np.where(np.isnan(a) != np.isnan(b), np.inf, 0.0), errors)
        steps = np.where(np.isnan(a) | np.isnan(b), 0, steps)
    return _Errors(errors, steps, a, b, (expected, actual))


def _element(view: View, places: NDArray[np.intp], errors: _Errors, at: int) -> Element:
    a, b, digits = errors.expected.item(at), errors.actual.item(at), 2 * view.type.size
    has_ulp = view.type.kind == "float" and not (math.isnan(a) or math.isnan(b))
    bits = f"0x{errors.bits[0].item(at):0{digits}x}", f"0x{errors.bits[1].item(at):0{digits}x}"
    error, steps = json_number(errors.absolute.item(at)), errors.steps.item(at) if has_ulp else None
    return Element(view.first + places.item(at), json_number(a), json_number(b), *bits, error, steps)


def _specials(bits: NDArray[Any], type: ElementType) -> Specials:
    nan = infinity = 0
    for start in range(0, bits.size, _BLOCK):
        part = bits[start : start + _BLOCK]
        values = part.view(type.dtype) if type.bits >= 32 else as_numbers(part, type)
        nan, infinity = (
            nan + int(np.count_nonzero(np.isnan(values))),
            infinity + int(np.count_nonzero(np.isinf(values))),
        )
    return Specials(nan, infinity)
