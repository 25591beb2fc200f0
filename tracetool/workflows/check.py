"""Find the faults of shaders, judge results against the reference, and say whose fault a wrong one is."""

from dataclasses import dataclass, replace

import numpy as np

from tracetool.checks.inspection import Inspection, inspect
from tracetool.checks.known_mistakes import known_mistake_behind, lost_signs
from tracetool.checks.shapes import lacking_shapes
from tracetool.checks.watching import against
from tracetool.devices.base import Device, DeviceInfo, Execution, RunOptions
from tracetool.reference.evaluation import Settings
from tracetool.trace.model import Dispatch, Recorder, Trace
from tracetool.verdict.blame import Case, blame
from tracetool.verdict.compare import ViewComparison
from tracetool.verdict.findings import Checked, CheckResult, Finding
from tracetool.verdict.results import EXIT_CODES, Judgement
from tracetool.verdict.shape_inference import patterns_of
from tracetool.verdict.views import as_numbers
from tracetool.workflows.processes import map_in_processes
from tracetool.workflows.selection import Progress, Selection, select

_NO_BOUNDS = ("race", "out-of-bounds", "non-uniform", "layout-dependent", "subgroup-size")


@dataclass(frozen=True)
class _Subject:
    """The result that is judged."""

    execution: Execution | None
    """None if there is neither a device nor a recording."""
    maker: Recorder | None = None
    device: DeviceInfo | None = None


def check(
    trace: Trace,
    device: Device | None = None,
    *,
    dispatches: Selection | None = None,
    run: RunOptions | None = None,
    jobs: int = 1,
    progress: Progress | None = None,
) -> CheckResult:
    """Judges what `device` computes. Without one, or with the reference, judges the recording.

    More than one job means new processes, so the main module must be safe to import.
    """
    run, indices = run or RunOptions(), select(trace, dispatches)
    calls = ((each, _subject(each, device, run), run) for each in (trace.dispatches[index] for index in indices))
    results = []
    for index, checked in zip(indices, map_in_processes(_check, calls, min(jobs, len(indices))), strict=True):
        results.append(replace(checked, trace=trace.name, index=index))
        if progress:
            progress()
    return CheckResult(tuple(results))


def check_dispatch(
    dispatch: Dispatch, device: Device | None = None, run: RunOptions | None = None, *, has_ended: bool = False
) -> Checked:
    """`has_ended` says that some other run of the dispatch has finished."""
    run = run or RunOptions()
    return _check(dispatch, _subject(dispatch, device, run), run, has_ended)


def _check(dispatch: Dispatch, subject: _Subject, run: RunOptions, has_ended: bool = False) -> Checked:
    size = subject.execution.subgroup_size if subject.execution else None
    # A run that has finished shows that the shader's loops end.
    has_ended = has_ended or bool(subject.execution and subject.execution.status == "ok")
    inspection = inspect(dispatch, timeout=run.timeout, subgroup_size=size, follow_loops=not has_ended)
    shapes, notes = _shapes(dispatch, subject)
    findings = (*inspection.findings, *shapes)
    judged, views = _judge(dispatch, subject.execution, inspection)
    notes += [*inspection.doubts, *inspection.notes]
    if subject.device and _recording_differs(dispatch, inspection):
        notes.append("the trace's recording is not what the shader computes; `check` without --device judges it")
    is_unmet = judged.verdict == "mismatch" and subject.maker is None
    settings = Settings(inspection.evaluation.subgroup_size or None, timeout=run.timeout)
    cause = known_mistake_behind(dispatch, settings) if is_unmet and inspection.evaluation.status != "timeout" else ""
    notes += [] if cause else lost_signs(dispatch, inspection.evaluation, settings)

    products = dispatch.reflection.products if dispatch.reflection and not subject.device else ()
    case = Case(
        judged,
        subject.maker,
        findings,
        inspection.unchecked,
        has_result=subject.execution is not None,
        doubts=inspection.doubts,
        loop=inspection.loop,
        cause=cause,
        overflowed=all(map(_is_overflowed, views)),
        unconfirmed_shapes=tuple(map(str, products)),
    )
    who, evidence = blame(case)
    if inspection.unchecked and EXIT_CODES[judged.verdict] == 0:
        judged = replace(judged, verdict="inconclusive", reason=f"not checked: {inspection.unchecked[0]}")
    name, executed = (subject.maker.device, subject.maker.executed) if subject.maker else ("reference", "reference")
    return Checked(
        *("", 0, dispatch.name, name, executed, judged.verdict, judged.reason, judged.buffers),
        findings=findings,
        unchecked=inspection.unchecked,
        notes=tuple(notes),
        blame=who,
        evidence=evidence,
        patterns=patterns_of(dispatch, views, size, run.timeout) if judged.verdict == "mismatch" else (),
    )


def _subject(dispatch: Dispatch, device: Device | None, run: RunOptions) -> _Subject:
    if device and device.info.kind != "reference":
        execution = device.run(dispatch, run)
        return _Subject(execution, device.info.recorder(execution.executed), device.info)
    if dispatch.failure is not None or dispatch.recording:
        return _Subject(Execution.recorded(dispatch), dispatch.recorder)
    return _Subject(None)


def _judge(
    dispatch: Dispatch, execution: Execution | None, inspection: Inspection
) -> tuple[Judgement, list[ViewComparison]]:
    evaluation = inspection.evaluation
    if execution and execution.status != "ok":
        return Judgement(execution.status, execution.reason), []
    if evaluation.status != "ok":
        if inspection.loop:
            return Judgement("timeout", evaluation.reason), []
        unsupported = evaluation.status == "unsupported" and (execution is None or dispatch.unsupported is not None)
        return Judgement("unsupported" if unsupported else "inconclusive", evaluation.reason), []
    if execution is None:
        if inspection.findings:
            return Judgement("inconclusive", "there is no recording to judge"), []
        return Judgement("match", "there is no recording to judge, so only the shader was checked"), []
    examined = against(dispatch, execution.outputs, evaluation)
    judged = examined.judgement
    if EXIT_CODES[judged.verdict] == 0 and execution.flaky_crash:
        judged = replace(judged, verdict="inconclusive", reason=execution.flaky_crash)
    elif judged.verdict == "match" and any(each.kind in _NO_BOUNDS for each in inspection.findings):
        judged = replace(judged, verdict="inconclusive", reason="the shader has a fault, so no bound holds")
    return judged, list(examined.views)


def _shapes(dispatch: Dispatch, subject: _Subject) -> tuple[list[Finding], list[str]]:
    """Findings and notes. An application picks its shapes for its device, so that another lacks them is no fault."""
    if not (subject.device and dispatch.kernel and dispatch.reflection):
        return [], []
    lacking, recorder = lacking_shapes(dispatch.kernel, subject.device), dispatch.recorder
    if recorder and recorder.executed == "native" and recorder.device != subject.device.name:
        return [], [f"{each.message}; the trace comes from {recorder.device}" for each in lacking]
    return lacking, []


def _recording_differs(dispatch: Dispatch, inspection: Inspection) -> bool:
    if inspection.evaluation.status != "ok" or not dispatch.recording:
        return False
    return against(dispatch, dispatch.recording, inspection.evaluation).judgement.verdict == "mismatch"


def _is_overflowed(compared: ViewComparison) -> bool:
    """Whether every wrong element is one that the reference makes infinite or NaN."""
    return not np.isfinite(as_numbers(compared.expected[compared.wrong], compared.view.type)).any()
