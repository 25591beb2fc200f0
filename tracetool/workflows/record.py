"""Run a trace, and store what the device wrote as its recording."""

import os
from dataclasses import dataclass, replace
from itertools import tee
from math import gcd

from tracetool.devices.base import Device, RunOptions
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.writer import TraceWriter
from tracetool.verdict.results import EXIT_CODES, worst
from tracetool.workflows.selection import Progress


@dataclass(frozen=True, slots=True)
class Recorded:
    index: int
    name: str
    device: str
    executed: str
    status: str
    """`ok`, `crash`, `timeout` or `unsupported`."""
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
    progress: Progress | None = None,
) -> Recording:
    """A dispatch that did not finish is stored without outputs, so that no older recording passes for this one."""
    results, verdicts = [], []
    with TraceWriter(output, force, trace.description) as writer:
        to_run, dispatches = tee(_with_subgroup_size(dispatch, device) for dispatch in trace.dispatches)
        executions = device.run_all(to_run, run or RunOptions())
        for index, (dispatch, execution) in enumerate(zip(dispatches, executions, strict=True)):
            if execution.flaky_crash:
                execution = replace(execution, status="crash", outputs={}, reason=execution.flaky_crash)
            status, recorder = execution.status, device.info.recorder(execution.executed)
            stored = dispatch.with_recording(execution.outputs, None if status == "unsupported" else recorder)
            writer.add(
                replace(
                    stored,
                    failure=execution.reason,
                    failure_kind="timeout" if status == "timeout" else execution.failure_kind,
                )
                if status in ("crash", "timeout")
                else stored
            )
            results.append(
                Recorded(index, dispatch.name, recorder.device, execution.executed, status, execution.reason)
            )
            verdicts.append("identical" if status == "ok" else status)
            if progress:
                progress()
        for note in trace.notes:
            writer.note(note)
        if nothing_ran := all(result.status == "unsupported" for result in results):
            writer.discard()
    return Recording(None if nothing_ran else str(output), EXIT_CODES[worst(verdicts)], tuple(results))


def _with_subgroup_size(dispatch: Dispatch, device: Device) -> Dispatch:
    """Outputs can depend on the subgroup size, so a recording states the one that it was made with."""
    kernel = dispatch.kernel
    if dispatch.unsupported is not None or kernel is None or kernel.subgroup_size:
        return dispatch
    if not any(name.startswith(("GroupNonUniform", "Subgroup")) for name in kernel.reflection.capabilities):
        return dispatch
    sizes = [device.info.subgroup_size, *reversed(device.info.subgroup_sizes)]
    if kernel.reflection.matrices or kernel.full_subgroups:
        # These need whole subgroups. Where the device has no such size, lowering gives one that fits the workgroup.
        width = kernel.reflection.workgroup_size[0]
        sizes = [size for size in sizes if width % size == 0] or [gcd(width, sizes[0])]
    return replace(dispatch, kernel=replace(kernel, subgroup_size=sizes[0]))
