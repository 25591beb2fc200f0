"""Run a trace, and store what the device wrote as its recording."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, tee
from typing import Literal

from tracetool.devices.base import Device, Execution, RunOptions, Status
from tracetool.lazy_dataclass import dataclass
from tracetool.output import check_not_source
from tracetool.trace.events import Dispatched
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.writer import TraceWriter
from tracetool.verdict.results import exit_code_of
from tracetool.workflows.chain import resolved
from tracetool.workflows.pool import Pool
from tracetool.workflows.selection import Progress

_Run = tuple[Dispatch, Execution]


@dataclass(frozen=True, slots=True)
class Recorded:
    index: int
    name: str
    device: str
    executed: str
    status: Status | Literal["withheld"]
    """`withheld` if the outputs may hold foreign bytes."""
    reason: str


@dataclass(frozen=True)
class Recording:
    output: str | None
    """None if the device could run nothing, so that nothing was written."""
    exit_code: int
    dispatches: tuple[Recorded, ...]


def record(
    trace: Trace,
    device: Device,
    output: str | os.PathLike[str],
    *,
    force: bool = False,
    run: RunOptions | None = None,
    jobs: int = 1,
    progress: Progress | None = None,
) -> Recording:
    """A dispatch that did not finish is stored without outputs, so that no older recording passes for this one."""
    check_not_source(output, trace.source)
    run, results = run or RunOptions(), []
    trace = resolved(trace, device, run)
    events = iter(trace.timeline.events if trace.timeline else ())
    with TraceWriter(output, force, trace.description) as writer, Pool.of_processes(jobs) as pool:
        to_run, dispatches = tee(_with_subgroup_size(dispatch, device) for dispatch in trace.dispatches)
        to_screen, runs = tee(zip(dispatches, device.run_all(to_run, run), strict=True))
        screened = _screened(to_screen, pool, run.timeout, progress)
        for index, ((dispatch, execution), withheld) in enumerate(zip(runs, screened, strict=True)):
            if execution.flaky_crash:
                execution = replace(execution, status="crash", outputs={}, reason=execution.flaky_crash)
            status: Status | Literal["withheld"] = "withheld" if withheld else execution.status
            reason = withheld or execution.reason
            for event in events:
                writer.add_event(event)
                if isinstance(event, Dispatched):
                    break
            writer.add(dispatch.with_recording({}, None) if withheld else _with_execution(dispatch, execution))
            results.append(Recorded(index, dispatch.name, device.info.name, execution.executed, status, reason))
        for event in events:
            writer.add_event(event)
        for note in trace.notes:
            writer.note(note)
        if nothing_ran := all(result.status == "unsupported" for result in results):
            writer.discard()
    exit_code = exit_code_of("inconclusive" if each.status == "withheld" else each.status for each in results)
    return Recording(None if nothing_ran else str(output), exit_code, tuple(results))


def _screened(runs: Iterator[_Run], pool: Pool, timeout: float, progress: Progress | None) -> Iterator[str]:
    """Why each one's outputs are withheld, or nothing. The pool's processes start with the first that needs a look."""
    needed = (run if _may_leak(*run) else None for run in runs)
    for run in needed:
        if run:
            yield from pool.map(partial(_screen, timeout), chain([run], needed), progress=progress)
        else:
            if progress:
                progress()
            yield ""


def _may_leak(dispatch: Dispatch, execution: Execution) -> bool:
    """Outputs that the trace holds already, and those of the reference, can give nothing away."""
    return not (execution.executed == "reference" or execution.outputs == dispatch.recording or execution.flaky_crash)


def _screen(timeout: float, run: _Run | None) -> str:
    from tracetool.verdict.containment import why_withheld  # It loads the reference.

    return why_withheld(*run, timeout) if run else ""


def _with_execution(dispatch: Dispatch, execution: Execution) -> Dispatch:
    if any(each.misuse for each in dispatch.buffers):  # It tells of the earlier recording.
        dispatch = replace(dispatch, buffers=tuple(replace(each, misuse=()) for each in dispatch.buffers))
    stored = dispatch.with_recording(
        execution.outputs, None if execution.status == "unsupported" else execution.recorder
    )
    if execution.status in ("ok", "unsupported"):
        return stored
    kind = "timeout" if execution.status == "timeout" else execution.failure_kind
    return replace(stored, failure=execution.reason, failure_kind=kind)


def _with_subgroup_size(dispatch: Dispatch, device: Device) -> Dispatch:
    """Outputs can depend on the subgroup size, so a recording states the one that it was made with."""
    kernel = dispatch.kernel
    if dispatch.unsupported is not None or kernel is None or kernel.subgroup_size:
        return dispatch
    if not any(name.startswith(("GroupNonUniform", "Subgroup")) for name in kernel.reflection.capabilities):
        return dispatch
    sizes = [device.info.subgroup_size, *reversed(device.info.subgroup_sizes)]
    fitted = kernel.fitted_subgroup_size(sizes[0])
    if kernel.needs_full_subgroups:
        # These need whole subgroups. Where the device has no such size, lowering gives one that fits the workgroup.
        width = kernel.reflection.workgroup_size[0]
        sizes = [size for size in sizes if width % size == 0 and size >= fitted] or [fitted]
    return replace(dispatch, kernel=replace(kernel, subgroup_size=sizes[0]))
