"""Measures the run-to-run variation of one dispatch's outputs."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from tracetool.lazy_dataclass import dataclass
from tracetool.trace.model import Dispatch, Outputs
from tracetool.verdict.results import BufferPlace, Verdict
from tracetool.verdict.views import View, views_of

_LISTED = 32


@dataclass(frozen=True, slots=True)
class VaryingBuffer(BufferPlace):
    varying: int
    """Elements that did not have the same bits in every run."""
    indices: list[int]
    """The first of them."""


@dataclass(frozen=True, slots=True)
class Repeats:
    runs: int
    verdicts: dict[Verdict, int]
    different_outputs: int
    buffers: list[VaryingBuffer]


class Variation:
    """Keeps the first outputs and a mask, however many runs there are."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch
        self._verdicts: Counter[Verdict] = Counter()
        self._first: Outputs = {}
        self._seen: set[tuple[str, ...]] = set()
        self._masks: dict[View, NDArray[np.bool_]] = {}

    def add(self, verdict: Verdict, outputs: Outputs) -> None:
        """`outputs` is empty for a run that did not finish."""
        self._verdicts[verdict] += 1
        if not outputs or identity_of(outputs) in self._seen:
            return
        self._seen.add(identity_of(outputs))
        self._first = self._first or outputs
        for index, data in outputs.items():
            if data.key != self._first[index].key:
                first, this = self._first[index].read(), data.read()
                for view in views_of(self._dispatch, index):
                    self._masks[view] = self._masks.get(view, False) | (view.bits(first) != view.bits(this))

    def result(self) -> Repeats:
        buffers = [_varying(view, np.flatnonzero(mask)) for view, mask in self._masks.items() if mask.any()]
        return Repeats(self._verdicts.total(), dict(self._verdicts), len(self._seen), buffers)


def identity_of(outputs: Outputs) -> tuple[str, ...]:
    return tuple(outputs[index].key for index in sorted(outputs))


def _varying(view: View, indices: NDArray[np.intp]) -> VaryingBuffer:
    return VaryingBuffer(*view.place, indices.size, indices[:_LISTED].tolist())
