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
from tracetool.verdict.blame import NOT_AS_MEANT, Evidence, blame
from tracetool.verdict.comparison import CompareOptions, Examination
from tracetool.verdict.containment import why_withheld
from tracetool.verdict.findings import Checked, CheckResult
from tracetool.verdict.judge import judge
from tracetool.verdict.results import Judgement, is_failure, is_pass
from tracetool.verdict.shape_inference import patterns_of
from tracetool.workflows.chain import resolved
from tracetool.workflows.check_jobs import in_order_for
from tracetool.workflows.naming import name_of
from tracetool.workflows.pool import Pool
from tracetool.workflows.selection import Progress, Selection, select

_AHEAD = 256
"""Results are small, and one dispatch may take as long as hundreds of others."""
_SLOWEST_CPU_DRIVER = 20
"""A correct one is allowed so many times the reference's time."""


class Task(NamedTuple):
    dispatch: Dispatch
    execution: Execution | None
    device: DeviceInfo | None
    run: RunOptions
    undecided: str = ""
    """Why the expected values could not be judged."""
    has_ended: bool = False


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
    """In order. Closing it ends the processes."""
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
    maker = execution.recorder if execution else None
    examined, cause = _examine(dispatch, execution, inspection, run), ""

    misses_expected = examined.judgement.verdict == "mismatch" and maker is None
    if device and dispatch.recording and is_pass(examined.judgement.verdict):
        if dispatch.recorder is None:
            assert execution
            intended = judge(dispatch, execution, CompareOptions(timeout=run.timeout), evaluation)
            if misses_expected := intended.judgement.verdict == "mismatch":
                examined, cause = intended, NOT_AS_MEANT
            elif Evidence(intended, maker, inspection.charges).note_behind("undecided"):
                examined = intended
        elif _is_recording_wrong(dispatch, device, inspection, run):
            notes.append("the trace's recording is not what the shader computes; `check` without --device judges it")
    mistake = known_mistake_behind(dispatch, settings) if misses_expected else ""
    notes += [] if mistake else lost_signs(dispatch, evaluation, settings)

    who, sentence = blame(
        Evidence(
            examined,
            maker,
            inspection.charges,
            has_result=execution is not None,
            failure_kind=execution.failure_kind if execution else "crash",
            unchecked=inspection.unchecked,
            suspicions=(
                *inspection.suspicions,
                *_may_be_slow(execution, device, evaluation.work, run),
                *_may_filter_otherwise(dispatch, execution),
            ),
            assumptions=inspection.assumptions,
            loop=inspection.loop,
            cause=mistake or cause,
        )
    )
    judged = examined.judgement
    if inspection.unchecked and is_pass(judged.verdict):
        judged = replace(judged, verdict="inconclusive", reason=f"not checked: {inspection.unchecked[0]}")
    name, executed = (maker.device, maker.executed) if maker else ("reference", "reference")
    facts = replace(inspection.facts, has_result=execution is not None)
    if judged.verdict == "mismatch" and not device:
        facts = replace(facts, is_exact=False, wrong=wrong_bytes(examined.views))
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


def _may_filter_otherwise(dispatch: Dispatch, execution: Execution | None) -> tuple[str, ...]:
    """Vulkan leaves the arithmetic of filters open, and our bounds for it are verified on lavapipe alone."""
    if not (execution and execution.status == "ok" and execution.recorder) or execution.recorder.driver == "llvmpipe":
        return ()
    samplers = (each.sampler for each in dispatch.buffers if each.sampler)
    if any("linear" in (each.mag_filter, each.min_filter, each.mipmap_mode) for each in samplers):
        return ("its texture unit may filter with less precision than tracetool allows; try a nearest filter",)
    return ()


def _may_be_slow(execution: Execution | None, device: DeviceInfo | None, work: float, run: RunOptions) -> list[str]:
    """`work` is the reference's counted seconds."""
    is_on_cpu = execution and execution.status == "timeout" and device and device.kind == "cpu"
    if not is_on_cpu or work * _SLOWEST_CPU_DRIVER < run.timeout:
        return []
    return ["it runs on the CPU, and so much work may need a longer --timeout"]


def _is_recording_wrong(dispatch: Dispatch, device: DeviceInfo, inspection: Inspection, run: RunOptions) -> bool:
    same_hardware = hardware_of(dispatch.recorder) == hardware_of(device.recorder("native"))
    options = CompareOptions("reference", timeout=run.timeout, narrows=True, withholds=False)
    examined = judge(dispatch, Execution.recorded(dispatch), options, inspection.evaluation if same_hardware else None)
    return examined.judgement.verdict == "mismatch"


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
        return Examination(Judgement("timeout" if inspection.loop else "inconclusive", evaluation.reason))
    return Examination(without_recording(has_findings=bool(inspection.findings)))
