"""One process of one driver, and what was seen in it, as plain data that can be stored or sent."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.trace.data import digest
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.compare import CompareOptions
from tracetool.verdict.results import Judgement, Verdict, worst
from tracetool.verdict.variation import identity_of
from tracetool.workflows.replay import judge

AS_RECORDED = "recorded"
_TIMED_SECONDS = 0.2


@dataclass(frozen=True)
class Request:
    measure: Literal["verdicts", "bits", "time"]
    indices: tuple[int, ...]
    runs: int
    timeout: float
    comparison: CompareOptions


@dataclass(frozen=True, slots=True)
class Runs:
    """Of one dispatch. Where bits are measured, `identical` only says that a run finished."""

    verdicts: dict[Verdict, int] = field(default_factory=dict)
    reason: str = ""
    """Of the worst verdict."""
    outputs: dict[str, int] = field(default_factory=dict)
    """How often each output came, by its hash or as AS_RECORDED."""

    @property
    def count(self) -> int:
        return sum(self.verdicts.values())

    @property
    def verdict(self) -> Verdict:
        return worst(self.verdicts)

    def __add__(self, other: "Runs") -> "Runs":
        if not self.verdicts:
            return other
        verdicts = Counter(self.verdicts) + Counter(other.verdicts)
        reason = self.reason if worst(verdicts) == self.verdict else other.reason
        return Runs(dict(verdicts), reason, dict(Counter(self.outputs) + Counter(other.outputs)))


@dataclass(frozen=True)
class Visit:
    driver: str = ""
    """What the driver that was loaded says that it is."""
    dispatches: dict[int, Runs] = field(default_factory=dict)
    seconds: float | None = None
    problem: str = ""
    """Why nothing could be measured."""


def visit(trace: Trace, device: Device, request: Request) -> Visit:
    driver = f"{device.info.driver or device.info.name} {device.info.driver_version}".strip()
    # A lowered pass would say nothing about the driver.
    options = RunOptions(request.timeout, native=True)
    if request.measure == "time":
        return _time(trace, device, request, options, driver)

    seen = dict.fromkeys(request.indices, Runs())
    judged: dict[object, Judgement] = {}

    def run(indices: list[int], times: int) -> None:
        executions = device.run_all((trace.dispatches[index] for index in indices for _ in range(times)), options)
        for place, execution in enumerate(executions):
            index = indices[place // times]
            if request.measure == "bits":
                seen[index] += _bits(trace.dispatches[index], execution)
                continue
            outcome = (index, execution.status, execution.flaky_crash, identity_of(execution.outputs))
            if outcome not in judged:
                judged[outcome] = judge(trace.dispatches[index], execution, request.comparison)
            seen[index] += Runs({judged[outcome].verdict: 1}, judged[outcome].reason)

    run(list(seen), 1)
    # To wait for a hang again and again would prove no more.
    run([index for index, runs in seen.items() if runs.verdict not in ("timeout", "unsupported")], request.runs - 1)
    return Visit(driver, seen)


def _bits(dispatch: Dispatch, execution: Execution) -> Runs:
    if execution.status != "ok":
        return Runs({execution.status: 1}, execution.reason)
    if execution.flaky_crash:
        return Runs({"inconclusive": 1}, execution.flaky_crash)
    keys = identity_of(execution.outputs)
    name = AS_RECORDED if keys == identity_of(dispatch.recording) else digest("".join(keys).encode()).hex()
    return Runs({"identical": 1}, outputs={name: 1})


def _time(trace: Trace, device: Device, request: Request, options: RunOptions, driver: str) -> Visit:
    """The sum of the dispatches' fastest runs. Other work on the machine only ever adds time."""
    from tracetool.workflows.bench.timing import TimingOptions, time_dispatch

    timing_options = TimingOptions(seconds=_TIMED_SECONDS / len(request.indices))
    seconds = 0.0
    for index in request.indices:
        execution, timing = time_dispatch(trace.dispatches[index], device, options, timing_options)
        if timing is None:
            cause = "the device has no timestamps" if execution.status == "ok" else execution.status
            return Visit(driver, problem=": ".join(filter(None, [f"dispatch {index}", cause, execution.reason])))
        seconds += timing.fastest
    return Visit(driver, seconds=seconds)
