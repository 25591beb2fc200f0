"""The numbers in an image's element, where those are no plain integers or floats: normalized ones, and packed ones."""

from typing import NamedTuple

import numpy as np

from tracetool.reference import Array
from tracetool.trace.texel_formats import TexelFormat


class Field(NamedTuple):
    shift: int
    bits: int
    is_signed: bool

    def of(self, words: Array) -> Array:
        sign = (1 << self.bits - 1) * self.is_signed
        return np.asarray((((words >> self.shift) & (1 << self.bits) - 1).astype(np.int32) ^ sign) - sign)


def fields_of(format: TexelFormat) -> list[Field]:
    if format.element.kind == "float" or (format.is_integer and not format.is_packed):
        return []
    is_signed = format.numeric in ("SNORM", "SINT")
    return list({Field(each.shift % format.element.bits, each.bits, is_signed) for each in format.components})


def far_apart(fields: list[Field], a: Array, b: Array, low: Array, high: Array, close: float, useless: float) -> Array:
    """Where a field differs by more than `close`, or within a range wider than `useless`, as shares of its scale."""
    found = np.zeros(a.size, bool)
    for field in fields:
        scale, difference = 1 << field.bits, np.abs(field.of(a) - field.of(b))
        is_wide = field.of(high) - field.of(low) > max(scale * useless, 2)
        found |= (difference > max(scale * close, 1)) | (is_wide & (difference > 0))
    return found
