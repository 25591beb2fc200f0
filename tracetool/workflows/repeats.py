"""Judges the runs of one dispatch, of which `--repeat` asks for several."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from tracetool.devices.base import Execution
from tracetool.trace.model import Dispatch
from tracetool.verdict.comparison import Examination
from tracetool.verdict.results import worst
from tracetool.verdict.variation import Repeats, Variation, identity_of


class Judged(NamedTuple):
    """The first of a dispatch's worst runs."""

    dispatch: Dispatch
    execution: Execution
    examined: Examination
    repeats: Repeats | None = None
    """How the runs varied, if there were several."""


def judge_runs(dispatch: Dispatch, runs: Iterator[Execution], judge: Callable[[Execution], Examination]) -> Judged:
    """Runs that end in the same way are judged once."""
    first = next(runs)
    kept = Judged(dispatch, first, judge(first))
    if (second := next(runs, None)) is None:
        return kept
    variation = Variation(dispatch)
    verdicts = {_outcome(first): kept.examined.judgement.verdict}
    for execution in chain([first, second], runs):
        if _outcome(execution) not in verdicts:
            examined = judge(execution)
            verdict = verdicts[_outcome(execution)] = examined.judgement.verdict
            if worst([kept.examined.judgement.verdict, verdict]) != kept.examined.judgement.verdict:
                kept = Judged(dispatch, execution, examined)
        variation.add(verdicts[_outcome(execution)], execution.outputs)
    return kept._replace(repeats=variation.result())


def _outcome(execution: Execution) -> tuple[object, ...]:
    return execution.status, execution.flaky_crash, identity_of(execution.outputs)
