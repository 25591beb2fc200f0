"""Time each dispatch of a trace, or each case of the suite."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import time

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.errors import UnsupportedError
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.results import EXIT_CODES, Judgement, worst
from tracetool.workflows.bench.timing import Timing, TimingOptions, time_dispatch
from tracetool.workflows.bench.work import Work, matrix_work
from tracetool.workflows.selection import Progress, Selection, select
from tracetool.workflows.suite.execution import compiling
from tracetool.workflows.suite.run import is_lacking, judge_case
from tracetool.workflows.suite.selection import Entry

TOTAL_SECONDS = 10.0
"""For the timed runs of all dispatches together, as far as each still gets its fewest runs."""


@dataclass(frozen=True, slots=True)
class Measurement:
    index: int
    name: str
    executed: str
    status: str
    """`ok`, `crash`, `timeout`, `unsupported` or `inconclusive`; for a case of the suite also `mismatch`."""
    reason: str
    started: float
    stopped: float
    """By the wall clock, in seconds since the epoch."""
    seconds: Timing | None = None
    operations: int | None = None
    """Of matrix products."""
    operations_estimated: bool = False
    flops: float | None = None
    """`operations` in each second of the median run."""


@dataclass(frozen=True)
class Benchmark:
    device: str
    driver: str
    dispatches: tuple[Measurement, ...]
    exit_code: int = field(init=False)

    def __post_init__(self) -> None:
        statuses = {each.status for each in self.dispatches}
        verdicts = [
            verdict for verdict in EXIT_CODES if verdict in statuses or (verdict == "identical" and "ok" in statuses)
        ]
        object.__setattr__(self, "exit_code", EXIT_CODES[worst(verdicts)])


def bench(
    trace: Trace,
    device: Device,
    *,
    dispatches: Selection | None = None,
    run: RunOptions | None = None,
    timing: TimingOptions | None = None,
    progress: Progress | None = None,
) -> Benchmark:
    """The outputs are not compared; `replay` does that."""
    indices = select(trace, dispatches)
    meter = _Meter(device, run or RunOptions(), timing, len(indices))
    measurements = []
    for index in indices:
        measurements.append(meter.measure(index, trace.dispatches[index])[0])
        if progress:
            progress()
    return meter.benchmark(measurements)


def bench_cases(
    entries: Sequence[Entry],
    device: Device,
    *,
    run: RunOptions | None = None,
    timing: TimingOptions | None = None,
    progress: Progress | None = None,
) -> Benchmark:
    """The outputs are held to NumPy's. What the device lacks is left out."""
    cases = [entry.case for entry in entries if entry.case]
    meter = _Meter(device, run or RunOptions(native=True), timing, len(cases))
    measurements = []
    # All are built first, so that no compiler competes with a timed run.
    with compiling(cases) as build:
        every = list(map(build, cases))
    for index, built in enumerate(every):
        measurement, execution = meter.measure(index, built.dispatch, partial(judge_case, built))
        if not is_lacking(device, built.dispatch, execution):
            measurements.append(measurement)
        if progress:
            progress()
    return meter.benchmark(measurements)


class _Meter:
    def __init__(self, device: Device, run: RunOptions, timing: TimingOptions | None, count: int) -> None:
        if device.info.kind == "reference":
            raise UnsupportedError("the reference has no device timestamps; choose a Vulkan device with --device")
        timing = timing or TimingOptions()
        self._device, self._run = device, run
        self._timing = replace(timing, seconds=min(timing.seconds, TOTAL_SECONDS / max(count, 1)))
        self._work: dict[object, Work | None] = {}

    def measure(
        self, index: int, dispatch: Dispatch, judge: Callable[[Execution], Judgement] | None = None
    ) -> tuple[Measurement, Execution]:
        started = time()
        execution, timing = time_dispatch(dispatch, self._device, self._run, self._timing)
        status, reason = _status(dispatch, execution, timing)
        if status == "ok" and judge and (judged := judge(execution)).verdict == "mismatch":
            status, reason = judged.verdict, judged.reason
        found = Measurement(index, dispatch.name, execution.executed, status, reason, started, time(), timing)
        if timing and timing.median and (work := self._work_of(dispatch)):
            flops = work.operations / timing.median
            found = replace(found, operations=work.operations, operations_estimated=work.estimated, flops=flops)
        return found, execution

    def benchmark(self, measurements: list[Measurement]) -> Benchmark:
        info = self._device.info
        return Benchmark(info.name, f"{info.driver} {info.driver_version}", tuple(measurements))

    def _work_of(self, dispatch: Dispatch) -> Work | None:
        """Dispatches that differ only in their buffers nearly always do the same work, so one stands for the rest."""
        key = dispatch.kernel, dispatch.groups, dispatch.base_group, dispatch.push_constants
        if key not in self._work:
            self._work[key] = matrix_work(dispatch, self._device.info.subgroup_size)
            return self._work[key]
        known = self._work[key]
        return known and known._replace(estimated=True)


def _status(dispatch: Dispatch, execution: Execution, timing: Timing | None) -> tuple[str, str]:
    if execution.status != "ok" or timing:
        return execution.status, execution.reason
    if execution.flaky_crash:
        return "inconclusive", execution.flaky_crash
    if not all(dispatch.groups):
        return "ok", "it has no workgroups, so there is nothing to time"
    return "unsupported", "the device's compute queue has no timestamps"
