"""Starts on a large dispatch while the driver still compiles it.

The reference takes about as long for one workgroup as for all, since Python's cost is by the instruction. So it runs
both at once: the first workgroup for the search, in case that is wrong, and the whole dispatch for the verdict.
With cores to spare, a second process of the driver searches the light form of the shader meanwhile.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from operator import call
from typing import Any, NamedTuple

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.errors import TracetoolError, UnsupportedError
from tracetool.reference import Evaluation, Settings, hardware_of
from tracetool.trace.model import Buffer, Dispatch
from tracetool.verdict.prediction import predict
from tracetool.verdict.subgroup_sizes import can_have_subgroups_of
from tracetool.workflows.explain.departure import DepartureSearch
from tracetool.workflows.explain.fragments import device_layout
from tracetool.workflows.explain.on_device import OnDevice
from tracetool.workflows.explain.results import Departure
from tracetool.workflows.explain.subject import examine, first_wrong
from tracetool.workflows.explain.trial import Trial
from tracetool.workflows.pool import Pool, default_jobs
from tracetool.workflows.selection import Status
from tracetool.workflows.workers import ProcessWorker, Worker

_SMALL = 1 << 20
"""A dispatch with less memory than this is judged whole at once."""
_PROCESS = "process"


class HeadStart(NamedTuple):
    execution: Execution
    search: DepartureSearch | None = None
    """In a workgroup that is wrong."""
    whole: Evaluation | None = None


def head_start(
    dispatch: Dispatch, index: int, buffer: Buffer | None, device: Device, run: RunOptions, status: Status
) -> HeadStart:
    """Runs the dispatch on the device and the reference at once. With `buffer`, only its elements count as wrong."""
    kernel = dispatch.kernel
    is_large = 0 not in dispatch.groups and sum(each.size for each in dispatch.memories) > _SMALL
    if not (is_large and kernel and dispatch.reflection and not dispatch.unsupported):
        return HeadStart(device.run(dispatch, run))
    size = kernel.subgroup_size or device.info.subgroup_size
    if not (size and can_have_subgroups_of(kernel, size)):
        return HeadStart(device.run(dispatch, run))
    settings = Settings(size, timeout=run.timeout, hardware=hardware_of(device.info.recorder("native")))
    whole, cores = partial(_evaluation, dispatch, settings), default_jobs(3)
    twin = device.twin() if cores > 2 else None
    layout = None if twin else device_layout(dispatch, size, device, run, with_code=False)

    def first_workgroup() -> tuple[Trial | None, DepartureSearch | None]:
        """With a search that has found a departure in the light form."""
        trial = None
        with suppress(TracetoolError):  # What stops this is met again on the longer way, if it matters there.
            known = device_layout(dispatch, size, twin, run, with_code=False) if twin else layout
            trial = Trial(dispatch, dispatch.base_group, settings, device, run, known)
            if twin and (early := trial.on_twin(twin, buffer)):
                search = DepartureSearch(early, index, status)
                return trial, search if isinstance(search.found, Departure) else None
        return trial, None

    tasks: list[Callable[[], Any]] = [
        partial(device.run, dispatch, run),
        first_workgroup,
        *([whole] if cores > 1 else []),
    ]
    with twin or nullcontext(), Pool([Worker(), Worker(), ProcessWorker(label=_PROCESS)]) as pool:
        results: Iterator[Any] = pool.map(
            call, tasks, label=lambda task: _PROCESS if task is whole else "", lost=lambda *_: None
        )
        execution: Execution = next(results)
        ran_with = kernel.subgroup_size or execution.subgroup_size, hardware_of(execution.recorder)
        if execution.status != "ok" or ran_with != (size, settings.hardware):
            return HeadStart(execution)
        on_device = OnDevice(dispatch, index, execution, settings, device, run, status)
        is_native = execution.executed != "lowered"  # Lowering chooses a layout by the shader's code.
        first, early = next(results)
        if is_native and early and early.trial.has_fault_of(execution):
            return HeadStart(execution, early)
        if is_native and first and first.find_symptom(execution, None, buffer) and first.symptom:
            return HeadStart(execution, on_device.search(first))
        evaluation = next(results, None) or whole()
    if wrong := first_wrong(examine(dispatch, execution, run.timeout, evaluation, other_layouts=False), buffer):
        with suppress(UnsupportedError):
            if (own := on_device.trial_for(wrong)) and own.find_symptom(execution, wrong, buffer) and own.symptom:
                return HeadStart(execution, on_device.search(own))
    return HeadStart(execution, whole=evaluation)


def _evaluation(dispatch: Dispatch, settings: Settings) -> Evaluation:
    return predict(dispatch, settings).evaluation
