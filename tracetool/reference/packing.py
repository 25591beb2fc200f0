"""A scalar or a vector, laid out for a store."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tracetool.reference.factorization import Factorization
from tracetool.reference.lanes import Array
from tracetool.reference.values import BOOL, RAW, DType, Planes, Value, side_by_side, unstack


class Packed(NamedTuple):
    words: tuple[tuple[Array, ...] | None, ...]
    """For each plane. Neighbouring scalars share a word where they fit, which a compiled loop can arrange."""
    dtype: DType
    length: int
    factorizations: tuple[Factorization | None, ...]
    """Empty if no scalar has one."""

    @staticmethod
    def of(value: Any) -> "Packed":
        parts: tuple[Value, ...] = value if isinstance(value, tuple) else (value,)
        if parts[0].data.dtype == BOOL:
            parts = tuple(each.map(lambda array: array.astype(np.uint32)) for each in parts)
        dtype, factorizations = parts[0].data.dtype, tuple([each.factorization for each in parts])
        words = [_words(plane, dtype.itemsize) for plane in zip(*[each.planes() for each in parts], strict=True)]
        return Packed(tuple(words), dtype, len(parts), factorizations if any(factorizations) else ())

    def planes(self) -> Planes:
        """The planes of the packed words, as one run for each lane."""
        raw = RAW[self.dtype.itemsize]
        return [each and side_by_side(each).view(raw)[..., None, :] for each in self.words]  # type: ignore[misc]

    def unpacked(self) -> tuple[Value, ...]:
        parts = unstack(Value.of_planes(self.planes(), self.dtype).map(lambda array: array[..., 0, :]))
        for part, factorization in zip(parts, self.factorizations, strict=False):
            part.factorization = factorization
        return parts


def _words(plane: tuple[Array | None, ...], size: int) -> tuple[Array, ...] | None:
    given = next((each for each in plane if each is not None), None)
    if given is None:
        return None
    scalars = [np.zeros((1,) * given.ndim, RAW[size]) if each is None else each for each in plane]
    count = 1 if isinstance(given, np.ndarray) else int(np.gcd(len(plane), 8 // size))
    if count == 1:
        return tuple(scalars)
    wide = [each.astype(RAW[size * count]) << 8 * size * (place % count) for place, each in enumerate(scalars)]
    return tuple(reduce(np.bitwise_or, wide[start : start + count]) for start in range(0, len(wide), count))
