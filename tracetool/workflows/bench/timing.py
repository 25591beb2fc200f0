"""Times one dispatch: a warm-up, then runs that each start from the same inputs."""

import time
from dataclasses import replace
from itertools import repeat
from statistics import median, quantiles

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.model import Dispatch
from tracetool.verdict.judge import judge_ending
from tracetool.verdict.results import Judgement

FEWEST_RUNS, MOST_RUNS = 5, 200


@dataclass(frozen=True)
class TimingOptions:
    warmup: int = 3
    """Runs that do not count. Drivers compile in the first, so there is always one."""
    runs: int | None = None
    """None: as many as fit in `seconds`, from FEWEST_RUNS to MOST_RUNS."""
    seconds: float = 0.5

    def __post_init__(self) -> None:
        if self.warmup < 1 or (self.runs is not None and self.runs < 1):
            raise TracetoolError("a timing needs at least one warm-up and one run")


@dataclass(frozen=True)
class Timing:
    """The statistics of a dispatch's runs, in seconds."""

    runs: int
    median: float
    lower_quartile: float
    upper_quartile: float
    fastest: float
    slowest: float

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        lower, _, upper = quantiles(samples, method="inclusive") if len(samples) > 1 else samples * 3
        return cls(len(samples), median(samples), lower, upper, min(samples), max(samples))

    @property
    def spread(self) -> float:
        """The width of the middle half of the runs, as a part of the median."""
        return (self.upper_quartile - self.lower_quartile) / self.median if self.median else 0.0


def time_dispatch(
    dispatch: Dispatch, device: Device, run: RunOptions | None = None, options: TimingOptions | None = None
) -> tuple[Execution, Timing | None]:
    """Returns the last run, whose outputs can be judged, and the timing.

    There is no timing if a run failed, which is then the one returned, or if the device has no timestamps.
    """
    options, timed = options or TimingOptions(), replace(run or RunOptions(), timed=True)
    samples: list[float] = []

    def run_some(count: int) -> Execution:
        samples.clear()
        for execution in device.run_all(repeat(dispatch, count), timed):
            if execution.seconds is None or judge_ending(execution):
                samples.clear()
                break
            samples.append(execution.seconds)
        return execution

    last = run_some(1)
    if not samples:
        return last, None
    pace = samples[0]
    if options.warmup > 1:
        # By the wall clock, since the transfers around a short dispatch can take far longer than it does.
        started = time.perf_counter()
        last = run_some(options.warmup - 1)
        pace = (time.perf_counter() - started) / (options.warmup - 1)
    if samples:
        fitting = int(options.seconds / max(pace, 1e-9))
        last = run_some(options.runs or min(max(fitting, FEWEST_RUNS), MOST_RUNS))
    return last, Timing.of(samples) if samples else None


def why_untimed(execution: Execution) -> Judgement:
    """The verdict on a run for which `time_dispatch` has no timing."""
    return judge_ending(execution) or Judgement("unsupported", "the device's compute queue has no timestamps")
