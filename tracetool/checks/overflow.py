"""`overflow`: finite values become an infinity or a NaN that ends up in an output."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tracetool.checks.base import Check
from tracetool.checks.writers import element_address
from tracetool.reference.evaluation import Evaluation, Settings, evaluate
from tracetool.reference.lanes import Array, Invocation
from tracetool.reference.observers import Site
from tracetool.trace.model import Dispatch, Outputs
from tracetool.verdict.allowed import CLOSE
from tracetool.verdict.findings import Finding
from tracetool.verdict.views import View, as_numbers


class Overflow(Check):
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__(dispatch)
        self.suspects: dict[Site, Invocation] = {}

    def non_finite(self, site: Site, where: Array) -> None:
        if site not in self.suspects:
            self.suspects[site] = self.batch.first(where)

    def faults(
        self, evaluation: Evaluation, settings: Settings, views: Iterable[View]
    ) -> tuple[list[Finding], list[str]]:
        """Findings and notes.

        Many infinities are harmless, as in 1 / (1 + exp(x)), and outputs may hold others on purpose, as masks do.
        So only those outputs count that are finite in a second run, in which every instruction saturates.
        """
        floats = [view for view in views if view.type.kind == "float"] if self.suspects else []
        if not floats:
            return [], []
        tamed = evaluate(self.dispatch, replace(settings, bounds=False, observers=(), saturate=True))
        for view in floats:
            cured = ~_finite(view, evaluation.outputs)
            if tamed.status == "ok":
                cured &= _finite(view, tamed.outputs)
            if cured.any():
                return [self._describe(view, cured)], []
        for view in floats if tamed.status == "ok" else ():
            if count := _count_changed(view, evaluation.outputs, tamed.outputs):
                where, name = self.locate(next(iter(self.suspects))), element_address(view, 0).object
                effect = f"reaches no output, but changes {count:,} of the elements of {name}"
                return [], [f"{where} overflows to infinity, which {effect}"]
        return [], []

    def _describe(self, view: View, cured: Array) -> Finding:
        # What follows the harmful one has no finite operands any more, so that one tends to be the last.
        *others, (site, who) = self.suspects.items()
        address, count = element_address(view, int(cured.argmax())), np.count_nonzero(cured)
        message = f"turns finite values into infinity or NaN, which reach {count:,} of the elements of {address.object}"
        if others:
            message += f"; the first instruction to make one is {self.locate(others[0][0])}"
        return self.finding("overflow", site, message, who, address, confined=True)


def _finite(view: View, outputs: Outputs) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isfinite(view.bits(outputs[view.memory].read()).view(view.type.dtype)))


def _count_changed(view: View, first: Outputs, second: Outputs) -> int:
    """Dividing by an infinite sum gives zero, where the largest finite one leaves a number that matters."""
    ours, theirs = (view.bits(each[view.memory].read()) for each in (first, second))
    differs = ours != theirs
    a, b = (as_numbers(each[differs], view.type) for each in (ours, theirs))
    with np.errstate(invalid="ignore"):
        return int(np.count_nonzero(np.abs(a - b) > CLOSE * np.maximum(np.abs(b), 1)))
