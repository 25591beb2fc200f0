"""Run dispatches on a device, and compare what they write."""

from dataclasses import replace

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.compare import CompareOptions, compare
from tracetool.verdict.results import EXIT_CODES, DispatchResult, Judgement, Result
from tracetool.workflows.selection import Progress, Selection, select


def replay(
    trace: Trace,
    device: Device,
    *,
    dispatches: Selection | None = None,
    run: RunOptions | None = None,
    comparison: CompareOptions | None = None,
    progress: Progress | None = None,
) -> Result:
    indices = select(trace, dispatches)
    executions = device.run_all((trace.dispatches[index] for index in indices), run or RunOptions())
    results = []
    for index, execution in zip(indices, executions, strict=True):
        dispatch = trace.dispatches[index]
        judged = judge(dispatch, execution, comparison)
        where = (trace.name, index, dispatch.name, device.info.name, execution.executed)
        results.append(DispatchResult(*where, judged.verdict, judged.reason, judged.buffers))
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
