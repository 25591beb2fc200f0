"""Run dispatches on a device, and compare what they write."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.compare import CompareOptions, compare
from tracetool.verdict.results import EXIT_CODES, DispatchResult, Judgement, Result, worst
from tracetool.verdict.variation import Repeats, Variation, identity_of
from tracetool.workflows.selection import Progress, Selection, select


@dataclass(frozen=True, slots=True, kw_only=True)
class RepeatedResult(DispatchResult):
    """The worst of several runs."""

    repeats: Repeats


def replay(
    trace: Trace,
    device: Device,
    *,
    dispatches: Selection | None = None,
    run: RunOptions | None = None,
    comparison: CompareOptions | None = None,
    repeat: int = 1,
    progress: Progress | None = None,
) -> Result:
    """`progress` is called once for each dispatch, however often that is repeated."""
    indices = select(trace, dispatches)
    executions = device.run_all((trace.dispatches[n] for n in indices for _ in range(repeat)), run or RunOptions())
    results = []
    for index in indices:
        dispatch = trace.dispatches[index]
        execution, judged, repeats = _judge_runs(dispatch, islice(executions, repeat), comparison, repeat > 1)
        where = (trace.name, index, dispatch.name, device.info.name, execution.executed)
        fields = (*where, judged.verdict, judged.reason, judged.buffers)
        results.append(RepeatedResult(*fields, repeats=repeats) if repeats else DispatchResult(*fields))
        if progress:
            progress()
    return Result(tuple(results))


def judge(dispatch: Dispatch, execution: Execution, comparison: CompareOptions | None = None) -> Judgement:
    if execution.status != "ok":
        return Judgement(execution.status, execution.reason)
    judged = compare(dispatch, execution.outputs, comparison)
    if execution.doubt and EXIT_CODES[judged.verdict] == 0:
        return replace(judged, verdict="inconclusive", reason=execution.doubt)
    return judged


def _judge_runs(
    dispatch: Dispatch, runs: Iterable[Execution], comparison: CompareOptions | None, is_repeated: bool
) -> tuple[Execution, Judgement, Repeats | None]:
    """The first of the worst runs, and how the runs varied."""
    if not is_repeated:
        [execution] = runs
        return execution, judge(dispatch, execution, comparison), None
    variation = Variation(dispatch)
    known: dict[object, Judgement] = {}
    kept: tuple[Execution, Judgement] | None = None
    for execution in runs:
        outcome = (execution.status, execution.doubt, identity_of(execution.outputs))
        if outcome not in known:
            known[outcome] = judge(dispatch, execution, comparison)
        judged = known[outcome]
        variation.add(judged.verdict, execution.outputs)
        if kept is None or worst([kept[1].verdict, judged.verdict]) != kept[1].verdict:
            kept = execution, judged
    assert kept
    return *kept, variation.result()
