"""Find the faults of shaders, judge results against the reference, and say whose fault a wrong one is."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from tracetool.checks.facts import Facts, wrong_bytes
from tracetool.checks.inspection import Inspection, inspect
from tracetool.checks.known_mistakes import known_mistake_behind, lost_signs
from tracetool.checks.whole_run import amended, check_run, without_recording
from tracetool.devices.base import Device, DeviceInfo, Execution, RunOptions
from tracetool.devices.reference import ReferenceDevice
from tracetool.reference import Settings, hardware_of
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.blame import NOT_AS_MEANT, blame, untestable_causes
from tracetool.verdict.comparison import CompareOptions, Examination
from tracetool.verdict.containment import why_withheld
from tracetool.verdict.findings import Checked, CheckResult
from tracetool.verdict.judge import judge
from tracetool.verdict.results import Judgement, is_failure, is_pass
from tracetool.verdict.shape_inference import patterns_of
from tracetool.verdict.waiting import WAITS
from tracetool.workflows.chain import resolved
from tracetool.workflows.check_jobs import in_order_for
from tracetool.workflows.naming import name_of
from tracetool.workflows.pool import Pool
from tracetool.workflows.selection import Progress, Selection, select

_AHEAD = 256
"""Results are small, and one dispatch may take as long as hundreds of others."""


class Task(NamedTuple):
    dispatch: Dispatch
    execution: Execution | None
    device: DeviceInfo | None
    run: RunOptions
    undecided: str = ""
    """Why the expected values could not be judged."""
    has_ended: bool = False
    is_verdict_enough: bool = False
    """An execution that the reference passes then gets no checks."""


def check(
    trace: Trace,
    device: Device | None = None,
    *,
    dispatches: Selection | None = None,
    run: RunOptions | None = None,
    jobs: int = 1,
    progress: Progress | None = None,
    failed: Callable[[Checked], object] | None = None,
) -> CheckResult:
    """Judges what `device` computes. Without one, or with the reference, judges the recording.

    `failed` is told at once of each dispatch that fails by itself. The checks of the run may yet change its blame.
    """
    run, indices = run or RunOptions(), select(trace, dispatches)
    fed = resolved(trace, device, run, indices)
    order = in_order_for(fed.dispatches, indices, jobs)
    tasks = (_task(fed.dispatches[index], device, run) for index in order)
    alone = {}
    with closing(checked_in_processes(tasks, min(jobs, len(indices)), progress)) as outcomes:
        for index, (checked, facts) in zip(order, outcomes, strict=True):
            alone[index] = checked, facts
            if failed and is_failure(checked.verdict):
                failed(replace(checked, trace=trace.name, index=index))
    alone = {index: alone[index] for index in indices}
    whole = check_run(fed, {index: facts for index, (_, facts) in alone.items()}, run.timeout)
    results = ((index, amended(whole, index, checked)) for index, (checked, _) in alone.items())
    return CheckResult(tuple(replace(checked, trace=trace.name, index=index) for index, checked in results))


def checked_in_processes(
    tasks: Iterable[Task], jobs: int, progress: Progress | None = None
) -> Generator[tuple[Checked, Facts], None, None]:
    """The results of the tasks, in order. Closing the generator ends the processes."""
    with Pool.of_processes(jobs) as pool:
        yield from pool.map(_check_task, tasks, lost=_lost, progress=progress, ahead=_AHEAD)


def _task(fed: Dispatch, device: Device | None, run: RunOptions) -> Task:
    execution, info = _execute(fed, device, run)
    if fed.upstream and fed.recording:
        # These expected values were worked out from other roundings of the earlier dispatches than the inputs have.
        own = execution if execution and info else ReferenceDevice().run(fed, run)
        judged = judge(fed, own, CompareOptions(timeout=run.timeout)).judgement
        if judged.verdict != "mismatch":
            undecided = judged.reason if judged.verdict == "inconclusive" else ""
            return Task(fed.with_recording({}, None), own, info, run, undecided)
    return Task(replace(fed, upstream=None), execution, info, run)


def _check_task(task: Task) -> tuple[Checked, Facts]:
    if task.is_verdict_enough and task.execution and (recorder := task.execution.recorder):
        options = CompareOptions("reference", timeout=task.run.timeout, narrows=True, withholds=False)
        if is_pass((judged := judge(task.dispatch, task.execution, options).judgement).verdict):
            name = name_of(task.dispatch.name, task.dispatch.kernel)
            where = "", 0, name, recorder.device, recorder.executed
            return Checked(*where, judged.verdict, judged.reason, judged.buffers), Facts()
    checked, facts = check_with_facts(task.dispatch, task.execution, task.device, task.run, has_ended=task.has_ended)
    if task.undecided and is_pass(checked.verdict):
        return replace(checked, verdict="inconclusive", reason=task.undecided), facts
    return checked, facts


def _lost(task: Task, reason: str) -> tuple[Checked, Facts]:
    evidence = f"It could not be checked: {reason}. Fewer --jobs leave each more memory."
    name = name_of(task.dispatch.name, task.dispatch.kernel)
    return Checked("", 0, name, "reference", "reference", "inconclusive", reason, evidence=evidence), Facts()


def check_dispatch(
    dispatch: Dispatch, device: Device | None = None, run: RunOptions | None = None, *, has_ended: bool = False
) -> Checked:
    """`has_ended` says that some other run of the dispatch has finished."""
    run = run or RunOptions()
    return check_execution(dispatch, *_execute(dispatch, device, run), run, has_ended=has_ended)


def check_execution(
    dispatch: Dispatch,
    execution: Execution | None,
    device: DeviceInfo | None,
    run: RunOptions,
    *,
    has_ended: bool = False,
) -> Checked:
    """`execution` is that of `device`, or else the recording. With neither, only the shader is checked."""
    return check_with_facts(dispatch, execution, device, run, has_ended=has_ended)[0]


def check_with_facts(
    dispatch: Dispatch,
    execution: Execution | None,
    device: DeviceInfo | None,
    run: RunOptions,
    *,
    has_ended: bool = False,
) -> tuple[Checked, Facts]:
    """Checks a dispatch alone, and keeps what the checks of its run need."""
    size = execution.subgroup_size if execution else None
    # A run that has finished shows that the shader's loops end.
    has_ended = has_ended or bool(execution and execution.status == "ok")
    inspection = inspect(dispatch, device, timeout=run.timeout, subgroup_size=size, follow_loops=not has_ended)
    evaluation, notes = inspection.evaluation, [*inspection.suspicions, *inspection.notes]
    settings = Settings(evaluation.subgroup_size or None, timeout=run.timeout)
    recorder = execution.recorder if execution else None
    examined, cause = _examine(dispatch, execution, inspection, run), ""

    # Later dispatches read the recording, whichever device is judged. Without one they read that device's outputs.
    wrong = wrong_bytes(examined.views) if examined.judgement.verdict == "mismatch" else {}
    misses_expected = examined.judgement.verdict == "mismatch" and recorder is None
    if device and dispatch.recording and dispatch.recorder:
        recorded = _examine_recording(dispatch, device, inspection, run)
        wrong = wrong_bytes(recorded.views) if recorded.judgement.verdict == "mismatch" else {}
        if wrong and is_pass(examined.judgement.verdict):
            notes.append("the trace's recording is not what the shader computes; `check` without --device judges it")
    elif device and dispatch.recording and execution and is_pass(examined.judgement.verdict):
        intended = judge(dispatch, execution, CompareOptions(timeout=run.timeout), evaluation)
        if misses_expected := intended.judgement.verdict == "mismatch":
            examined, cause = intended, NOT_AS_MEANT
        elif inspection.evidence(intended, execution).explaining_note:
            examined = intended
    mistake = known_mistake_behind(dispatch, settings) if misses_expected else ""
    notes += [] if mistake else lost_signs(dispatch, evaluation, settings)

    evidence = inspection.evidence(examined, execution, mistake or cause)
    causes = untestable_causes(dispatch, execution, device, evaluation.work, run.timeout) if execution else ()
    evidence = replace(evidence, suspicions=(*evidence.suspicions, *causes))
    who, sentence = blame(evidence)
    judged = examined.judgement
    if inspection.unchecked and is_pass(judged.verdict):
        judged = replace(judged, verdict="inconclusive", reason=f"not checked: {inspection.unchecked[0]}")
    name, executed = (recorder.device, recorder.executed) if recorder else ("reference", "reference")
    is_exact = inspection.facts.is_exact and not wrong
    facts = replace(inspection.facts, evidence=evidence, is_exact=is_exact, wrong=wrong, is_replayed=bool(device))
    label = name_of(dispatch.name, dispatch.kernel)
    checked = Checked(
        *("", 0, label, name, executed, judged.verdict, judged.reason, judged.buffers),
        findings=inspection.findings,
        unchecked=inspection.unchecked,
        notes=tuple(notes),
        blame=who,
        evidence=sentence,
        patterns=patterns_of(dispatch, examined.views, size, run.timeout) if judged.verdict == "mismatch" else (),
        reference_status=evaluation.status,
        withheld=why_withheld(dispatch, execution, run.timeout, evaluation) if execution else "",
    )
    return checked, facts


def _examine_recording(dispatch: Dispatch, device: DeviceInfo, inspection: Inspection, run: RunOptions) -> Examination:
    same_hardware = hardware_of(dispatch.recorder) == hardware_of(device.recorder("native"))
    options = CompareOptions("reference", timeout=run.timeout, narrows=True, withholds=False)
    return judge(dispatch, Execution.recorded(dispatch), options, inspection.evaluation if same_hardware else None)


def _execute(dispatch: Dispatch, device: Device | None, run: RunOptions) -> tuple[Execution | None, DeviceInfo | None]:
    if device and device.info.kind != "reference":
        return device.run(dispatch, run), device.info
    return recorded_execution(dispatch), None


def recorded_execution(dispatch: Dispatch) -> Execution | None:
    return Execution.recorded(dispatch) if dispatch.failure is not None or dispatch.recording else None


def _examine(dispatch: Dispatch, execution: Execution | None, inspection: Inspection, run: RunOptions) -> Examination:
    evaluation = inspection.evaluation
    if execution:
        return judge(dispatch, execution, CompareOptions("reference", timeout=run.timeout, narrows=True), evaluation)
    if evaluation.status == "unsupported":
        return Examination(Judgement("unsupported", evaluation.reason))
    if evaluation.status == "timeout":
        loop = inspection.facts.evidence.loop
        if loop and loop.is_waiting:
            return Examination(Judgement("inconclusive", f"{evaluation.reason}; {WAITS}"))
        return Examination(Judgement("timeout" if loop else "inconclusive", evaluation.reason))
    return Examination(without_recording(has_findings=bool(inspection.findings)))
