"""The smallest failing case so far, and the attempts on it."""

import time
from dataclasses import replace

from tracetool.trace.model import Dispatch
from tracetool.workflows.minimize.status import Status
from tracetool.workflows.minimize.trial import Case, Trials


class OutOfTimeError(Exception):
    """The budget is spent."""


class Search:
    def __init__(self, trials: Trials, first: Case, deadline: float, status: Status) -> None:
        self.trials = trials
        self.best = first
        self.deadline = deadline
        self.tried = self.kept = 0
        self._status = status
        self._stage = ""

    @property
    def dispatch(self) -> Dispatch:
        return self.best.dispatch

    @property
    def remaining(self) -> float:
        return self.deadline - time.monotonic()

    def begin(self, stage: str) -> None:
        self._stage = stage
        self._report()

    def attempt(self, candidate: Dispatch, *, invented: frozenset[int] | None = None) -> bool:
        """Takes the candidate as the best if it fails in the same way. `invented` is for `Case`."""
        if self.remaining <= 0:
            raise OutOfTimeError
        self.tried += 1
        case = self.trials.confirm(candidate, self.best, self.remaining)
        if case:
            self.best = replace(case, invented=self.best.invented if invented is None else invented)
            self.kept += 1
        self._report()
        return case is not None

    def _report(self) -> None:
        size = len(self.dispatch.kernel.shader.code) if self.dispatch.kernel else 0
        left = f"{max(self.remaining, 0):.0f} s left"
        self._status(self._stage, f"{self.kept:,} of {self.tried:,} steps kept, shader {size:,} bytes, {left}")
