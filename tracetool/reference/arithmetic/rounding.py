"""Rounding and exponents of f64 numbers that stand for those of a narrower format."""

import numpy as np

from tracetool.reference.compiled.fusion import fused
from tracetool.reference.intervals import HALF, Format, format_of
from tracetool.reference.lanes import Array

SINGLE = format_of(np.dtype(np.float32))
NEGLIGIBLE = 2.0**-400
"""Stands for the power of two of a zero: far below every product, and still a normal f64 when squared."""

_EXPONENT = 0x7FF << 52


@fused
def power_of_two(numbers: Array, format: Format) -> Array:
    """What each number's exponent field stands for, so a subnormal has the least normal number's."""
    return np.where(numbers == 0, NEGLIGIBLE, format.ulp(np.fmin(np.abs(numbers), format.largest)) / format.epsilon)


def leading_power(magnitudes: Array) -> Array:
    """An infinity or a NaN gets a finite one, so that it passes through a sum as it is."""
    return np.asarray((np.fmin(magnitudes, 1 / NEGLIGIBLE).view(np.int64) & _EXPONENT).view(np.float64))


def nearest(numbers: Array, format: Format) -> Array:
    if format.dtype == np.float64:
        return numbers
    if format is not HALF and format is not SINGLE:
        # Casts to the other types pass through f32, and so round twice.
        step = format.ulp(np.abs(numbers))
        numbers = np.rint(numbers / step) * step
    return numbers.astype(format.dtype).astype(np.float64)


def truncated(numbers: Array, format: Format, bits: int) -> Array:
    """Toward zero, but what lies beyond the last binade becomes infinite."""
    step = format.ulp(np.abs(numbers)) * 2.0 ** (format.fraction_bits - bits)
    return nearest(np.trunc(numbers / step) * step, format)
