"""Run dispatches on a device, and compare what they write."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from typing import TYPE_CHECKING

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.compare import CompareOptions, Examination, compare, examine
from tracetool.verdict.results import EXIT_CODES, DispatchResult, Judgement, Result, worst
from tracetool.verdict.variation import Repeats, Variation, identity_of
from tracetool.workflows.selection import Progress, Selection, select

if TYPE_CHECKING:
    from tracetool.verdict.findings import BufferPattern

DESCRIBED_MISMATCHES = 3
"""How many of a trace's mismatches get their patterns, each of which costs a short run of the reference."""


@dataclass(frozen=True, slots=True)
class Replayed(DispatchResult):
    patterns: "tuple[BufferPattern, ...]" = ()
    repeats: Repeats | None = None
    """If the dispatch was repeated. The other fields are then those of its worst run."""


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
    to_run, to_judge = tee(trace.dispatches[index] for index in indices)
    executions = device.run_all((dispatch for dispatch in to_run for _ in range(repeat)), run or RunOptions())
    comparison = comparison or CompareOptions()
    results, described = [], 0
    for index, dispatch in zip(indices, to_judge, strict=True):
        execution, examined, repeats = _examine_runs(dispatch, islice(executions, repeat), comparison, repeat > 1)
        judged = examined.judgement
        patterns: tuple[BufferPattern, ...] = ()
        if judged.verdict == "mismatch" and described < DESCRIBED_MISMATCHES:
            from tracetool.verdict.shape_inference import patterns_of

            patterns = patterns_of(dispatch, examined.views, execution.subgroup_size, comparison.timeout)
        described += bool(patterns)
        where = (trace.name, index, dispatch.name, device.info.name, execution.executed)
        results.append(Replayed(*where, judged.verdict, judged.reason, judged.buffers, patterns, repeats))
        if progress:
            progress()
    return Result(tuple(results))


def judge(dispatch: Dispatch, execution: Execution, comparison: CompareOptions | None = None) -> Judgement:
    return _examine(dispatch, execution, comparison or CompareOptions()).judgement


def _examine(dispatch: Dispatch, execution: Execution, comparison: CompareOptions) -> Examination:
    if execution.status != "ok":
        return Examination(Judgement(execution.status, execution.reason))
    options = replace(comparison, subgroup_size=execution.subgroup_size)
    if execution.outputs == dispatch.recording and options.against != "reference":  # the very same objects
        examined = Examination(compare(dispatch, execution.outputs, options))
    else:
        examined = examine(dispatch, execution.outputs, options)
    if execution.flaky_crash and EXIT_CODES[examined.judgement.verdict] == 0:
        return Examination(replace(examined.judgement, verdict="inconclusive", reason=execution.flaky_crash))
    return examined


def _examine_runs(
    dispatch: Dispatch, runs: Iterator[Execution], comparison: CompareOptions, is_repeated: bool
) -> tuple[Execution, Examination, Repeats | None]:
    """The first of the worst runs, and how the runs varied."""
    first = next(runs)
    kept = first, _examine(dispatch, first, comparison)
    if not is_repeated:
        return *kept, None
    variation = Variation(dispatch)
    verdicts = {_outcome(first): kept[1].judgement.verdict}
    for execution in chain([first], runs):
        if _outcome(execution) not in verdicts:
            examined = _examine(dispatch, execution, comparison)
            verdict = verdicts[_outcome(execution)] = examined.judgement.verdict
            if worst([kept[1].judgement.verdict, verdict]) != kept[1].judgement.verdict:
                kept = execution, examined
        variation.add(verdicts[_outcome(execution)], execution.outputs)
    return *kept, variation.result()


def _outcome(execution: Execution) -> tuple[object, ...]:
    return execution.status, execution.flaky_crash, identity_of(execution.outputs)
