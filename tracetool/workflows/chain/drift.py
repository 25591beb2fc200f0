"""Measures how far a dispatch's outputs are from a recording, along a chained replay or a second run."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.data import Bytes, chunk_slices
from tracetool.trace.model import Outputs
from tracetool.verdict.difference import describe
from tracetool.verdict.results import BufferResult, Number
from tracetool.verdict.views import View, as_numbers

JUMP = 10
"""A relative error jumps where it is this many times the largest before it."""


@dataclass(frozen=True, slots=True)
class Drift:
    compared: int
    differing: int
    """Elements whose bits are not the recorded ones."""
    relative_error: Number | None
    """The largest error over the largest finite recorded magnitude, in the buffer where that is greatest.

    None if the values are withheld.
    """
    onset: Literal["first", "jump"] | None = None


class DriftMeter:
    """Takes the dispatches of one run, in order."""

    def __init__(self) -> None:
        self._largest: float | None = None

    def measure(self, views: list[View], recorded: Outputs, outputs: Outputs, *, withheld: bool) -> Drift:
        compared, differing, error = 0, 0, 0.0
        for index, wanted in recorded.items():
            own = [view for view in views if view.memory == index and not view.stray]
            compared += sum(view.count for view in own)
            if outputs[index] is not wanted:
                contents = wanted.read(), outputs[index].read()
                for view in own:
                    count, relative = _difference(view, *contents)
                    differing += count
                    error = error if withheld else max(error, relative)
        return self.add(compared, differing, error, withheld=withheld)

    def add(self, compared: int, differing: int, error: float, *, withheld: bool = False) -> Drift:
        if not differing:
            return Drift(compared, 0, 0.0)
        largest, self._largest = self._largest, max(self._largest or 0.0, error)
        shown = None if withheld else error if math.isfinite(error) else "inf"
        if largest is None:
            return Drift(compared, differing, shown, "first")
        return Drift(compared, differing, shown, "jump" if error > JUMP * largest else None)


def _difference(view: View, recorded: Bytes, output: Bytes) -> tuple[int, float]:
    expected, actual = view.bits(recorded), view.bits(output)
    found = describe(view, expected, actual, expected != actual)
    return found.mismatched, relative_error(found, expected, view.type)


def relative_error(found: BufferResult, expected: NDArray[Any], type: ElementType) -> float:
    """The largest error that was found, over the largest finite magnitude among the expected bits."""
    error = float(found.max_abs_error)
    if not error:
        return 0.0
    scale = 0.0
    for part in chunk_slices(expected.size):
        magnitudes = np.abs(as_numbers(expected[part], type).astype(np.float64, copy=False))
        scale = max(scale, float(magnitudes.max(initial=0, where=np.isfinite(magnitudes))))
    return error / scale if scale else math.inf
