"""Finding the failure in a trace.

A capture from a faulty device replays identically there. So the device is first compared with the recording, which is
quick, and then whatever agreed with it is compared with the reference.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from tracetool.devices.base import Device, DeviceInfo, Execution, RunOptions
from tracetool.trace.model import Dispatch, Outputs, Trace
from tracetool.verdict.compare import CompareOptions, compare
from tracetool.verdict.findings import Checked
from tracetool.verdict.results import DispatchResult, Judgement, is_failure
from tracetool.workflows.check import check_dispatch
from tracetool.workflows.minimize.status import Status
from tracetool.workflows.privacy import public_dispatch
from tracetool.workflows.replay import judge

Source = Literal["device", "recording", "shader", "difference"]
"""What fails: the device, the recording, a check of the shader, or one of the first two where nothing tells which."""


@dataclass(frozen=True)
class Failure:
    index: int
    source: Source
    dispatch: Dispatch
    """With no private names in it."""
    checked: Checked
    outputs: Outputs
    """Those that were judged."""
    subgroup_size: int | None = None
    """What the device used."""
    found_at: float = field(default_factory=time.monotonic)

    @property
    def is_the_references(self) -> bool:
        """A timeout that no driver has had."""
        return self.checked.verdict == "timeout" and self.checked.executed == "reference"


@dataclass(frozen=True)
class Survey:
    results: dict[int, DispatchResult | None]
    """For each dispatch that was asked for. None if time ran out first."""
    failure: Failure | None
    unconfirmed: frozenset[int] = frozenset()
    """These equal their recording, but time ran out before they were compared with the reference."""
    interrupted: bool = False


def survey(
    trace: Trace,
    indices: list[int],
    device: Device | None,
    run: RunOptions,
    status: Status,
    *,
    deadline: float = math.inf,
    grace: float = 0,
) -> Survey:
    """Goes on for `grace` seconds after the first failure."""
    surveyor = _Surveyor(trace, indices, device, run, status, deadline, grace)
    interrupted = False
    try:
        if device:
            surveyor.run_on(device)
        surveyor.consult_reference()
    except KeyboardInterrupt:
        if not surveyor.failure:
            raise
        interrupted = True
    failure = surveyor.failure or (surveyor.fault and replace(surveyor.fault, found_at=time.monotonic()))
    return Survey(surveyor.results, failure, frozenset(surveyor.unconfirmed), interrupted)


class Finished(Device):
    """Hands `check` a run that was already made: a second one might not fail, or might hang for another minute."""

    def __init__(self, info: DeviceInfo, execution: Execution) -> None:
        self._info, self._execution = info, execution

    @property
    def info(self) -> DeviceInfo:
        return self._info

    def run_all(self, dispatches: Iterable[Dispatch], options: RunOptions) -> Iterator[Execution]:
        return (self._execution for _ in dispatches)

    def close(self) -> None:
        pass


class _Surveyor:
    def __init__(
        self,
        trace: Trace,
        indices: list[int],
        device: Device | None,
        run: RunOptions,
        status: Status,
        deadline: float,
        grace: float,
    ) -> None:
        self.trace, self.device, self.run, self.status = trace, device, run, status
        self.deadline, self.grace = deadline, grace
        self.results: dict[int, DispatchResult | None] = dict.fromkeys(indices)
        self.unconfirmed: dict[int, Execution] = {}
        """The runs that gave the very bits of the recording, without those outputs."""
        self.failure: Failure | None = None
        self.fault: Failure | None = None
        """The first finding, which counts only if nothing fails."""

    def run_on(self, device: Device) -> None:
        comparison = CompareOptions(subgroup_size=device.info.subgroup_size, timeout=self.run.timeout)
        executions = device.run_all((self.trace.dispatches[index] for index in self.results), self.run)
        for index in self._while_time_lasts(f"Running on {device.info.name}", list(self.results)):
            dispatch, execution = self.trace.dispatches[index], next(executions)
            judged = judge(dispatch, execution, comparison)
            self._keep(index, judged, device.info.name, execution.executed)
            if judged.verdict == "identical" and dispatch.recording:
                self.unconfirmed[index] = replace(execution, outputs={})
            elif is_failure(judged.verdict) and not self.failure:
                self._explain(index, judged, execution, device.info)

    def consult_reference(self) -> None:
        """One dispatch of each sort comes first, since the others most likely share its fate. It gets every check."""
        firsts: dict[int, int] = {}
        unfinished = set()
        for index in self.results:
            each = self.trace.dispatches[index]
            firsts.setdefault(hash((each.kernel, each.groups, each.push_constants, each.buffers, each.failure)), index)
            if each.failure is not None:
                unfinished.add(index)
        thorough = set(firsts.values())
        order = sorted(self.results, key=lambda index: (index not in unfinished, index not in thorough))
        for index in self._while_time_lasts("Comparing with the reference", order):
            known, dispatch = self.results[index], self.trace.dispatches[index]
            is_judged = known and index not in self.unconfirmed and known.verdict != "unsupported"
            if known and is_failure(known.verdict):
                continue
            if (index in thorough and not self.failure) or (not is_judged and not self._is_right(index, dispatch)):
                self._check(index)
            self.unconfirmed.pop(index, None)

    def _while_time_lasts(self, stage: str, indices: list[int]) -> Iterator[int]:
        for done, index in enumerate(indices):
            if time.monotonic() >= self.deadline:
                return
            self.status(stage, f"{done:,} of {len(indices):,} dispatches")
            yield index

    def _keep(self, index: int, judged: Judgement, device: str, executed: str) -> None:
        where = (self.trace.name, index, self.trace.dispatches[index].name, device, executed)
        self.results[index] = DispatchResult(*where, judged.verdict, judged.reason, judged.buffers)

    def _is_right(self, index: int, dispatch: Dispatch) -> bool:
        if set(dispatch.written) - dispatch.recording.keys() or dispatch.failure is not None:
            return False
        size = self.unconfirmed[index].subgroup_size if index in self.unconfirmed else None
        options = CompareOptions("reference", subgroup_size=size, timeout=self.run.timeout)
        judged = compare(dispatch, dispatch.recording, options)
        if judged.verdict not in ("identical", "match"):
            return False
        if not self.results[index]:
            self._keep(index, judged, dispatch.recorder.device if dispatch.recorder else "", "reference")
        return True

    def _explain(self, index: int, judged: Judgement, execution: Execution, info: DeviceInfo) -> None:
        dispatch = public_dispatch(self.trace.dispatches[index])
        checked = check_dispatch(dispatch, Finished(info, execution), self.run)
        size = execution.subgroup_size or info.subgroup_size
        if is_failure(checked.verdict):
            return self._found(Failure(index, "device", dispatch, checked, execution.outputs, size))
        recorded = check_dispatch(dispatch, None, self.run)
        if is_failure(recorded.verdict):
            return self._found(Failure(index, "recording", dispatch, recorded, dispatch.recording))
        checked = replace(
            checked, verdict=judged.verdict, reason=checked.reason or judged.reason, buffers=judged.buffers
        )
        self._found(Failure(index, "difference", dispatch, checked, execution.outputs, size))

    def _check(self, index: int) -> None:
        dispatch, known = public_dispatch(self.trace.dispatches[index]), self.results[index]
        execution = self.unconfirmed.get(index)
        repeats = None
        if self.device and execution:
            repeats = Finished(self.device.info, replace(execution, outputs=dispatch.recording))
        size = execution.subgroup_size if execution else None
        has_ended = known is not None and known.verdict != "unsupported"
        checked = check_dispatch(dispatch, repeats, self.run, has_ended=has_ended and dispatch.failure is None)
        checked = replace(checked, trace=self.trace.name, index=index)
        if is_failure(checked.verdict):
            self._found(
                Failure(index, "device" if repeats else "recording", dispatch, checked, dispatch.recording, size)
            )
            return
        if known and has_ended and not repeats:
            checked = replace(checked, verdict=known.verdict, reason=known.reason)
        self.results[index] = checked
        if checked.findings and not self.fault:
            self.fault = Failure(index, "shader", dispatch, checked, {}, size)

    def _found(self, failure: Failure) -> None:
        self.results[failure.index] = replace(failure.checked, trace=self.trace.name, index=failure.index)
        if not self.failure:
            self.failure = failure
            self.deadline = min(self.deadline, time.monotonic() + self.grace)
