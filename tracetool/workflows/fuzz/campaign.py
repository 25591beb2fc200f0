"""Run generated programs on a device against the reference, and shrink those that fail."""

import time
from collections.abc import Callable
from dataclasses import field, replace

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.errors import UnsupportedError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.model import Dispatch
from tracetool.verdict.comparison import CompareOptions
from tracetool.verdict.judge import judge
from tracetool.verdict.results import EXIT_CODES, DispatchResult, Result, is_failure, worst
from tracetool.workflows.fuzz.glsl_writer import dispatch_of
from tracetool.workflows.fuzz.shrinking import generate, shrink
from tracetool.workflows.fuzz.strategies import programs
from tracetool.workflows.fuzz.syntax_tree import Program
from tracetool.workflows.pool import Pool, default_jobs
from tracetool.workflows.selection import Progress
from tracetool.workflows.suite.device_profile import profile_of, standard_profile

_BATCH = 8


@dataclass(frozen=True)
class FuzzOptions:
    seed: int = 0
    cases: int | None = 100
    """None: no limit but `seconds`."""
    seconds: float | None = None
    """After this, no further case starts."""
    most_failures: int = 5
    shrink_runs: int = 120
    """The most programs that Hypothesis tries for each failure."""


@dataclass(frozen=True, slots=True)
class ProgramResult(DispatchResult):
    """The result of a program. For a failure it is the shrunk program's, with the index of the generated one."""

    original: str = ""
    """The name of the program as it was generated."""
    flaky_crash: bool = False


@dataclass(frozen=True)
class FuzzResult(Result):
    """Special values leave some cases undecided. Those count only if no case is decided; a flaky crash always does."""

    dispatches: tuple[ProgramResult, ...]
    seed: int = field(kw_only=True)

    def __post_init__(self) -> None:
        counted = [case for case in self.dispatches if EXIT_CODES[case.verdict] != 125 or case.flaky_crash]
        object.__setattr__(self, "verdict", worst(case.verdict for case in counted or self.dispatches))


Keep = Callable[[ProgramResult, Dispatch], str]
"""Is called for each different shrunk failure and flaky crash. Returns the path to which it wrote the dispatch."""


def fuzz(
    device: Device,
    options: FuzzOptions | None = None,
    *,
    run: RunOptions | None = None,
    keep: Keep | None = None,
    progress: Progress | None = None,
) -> FuzzResult:
    """Fuzzes natively by default. If `run` allows lowering, the programs have the suite's standard shapes and types."""
    return _Campaign(device, options or FuzzOptions(), run or RunOptions(native=True), keep).run(progress)


class _Campaign:
    def __init__(self, device: Device, options: FuzzOptions, run: RunOptions, keep: Keep | None) -> None:
        self._device, self._options, self._run, self._keep = device, options, run, keep
        info = device.info
        profile = profile_of(info) if run.native else replace(standard_profile(info.subgroup_size or 32), flexible=())
        if not (profile.products or profile.vectors):
            raise UnsupportedError(info.problem or f"{info.name} has no cooperative matrices or vectors to fuzz")
        self._strategy = programs(profile)
        self._paths: dict[Program, str] = {}

    def run(self, progress: Progress | None) -> FuzzResult:
        options, started, failures = self._options, time.monotonic(), 0
        results: list[ProgramResult] = []
        with Pool.of_threads(default_jobs(_BATCH)) as compilers:
            while len(results) != options.cases and failures < options.most_failures:
                if options.seconds is not None and results and time.monotonic() - started > options.seconds:
                    break
                numbers = range(len(results), min(len(results) + _BATCH, options.cases or len(results) + _BATCH))
                batch = [generate(self._strategy, options.seed, number) for number in numbers]
                dispatches = list(compilers.map(dispatch_of, batch))
                executions = list(self._device.run_all(dispatches, self._run))
                for number, program, dispatch, execution in zip(numbers, batch, dispatches, executions, strict=True):
                    result = self._judged(number, dispatch, execution)
                    if is_failure(result.verdict):
                        failures += 1
                        program, dispatch, result = self._shrunk(program, dispatch, result)
                    results.append(self._kept(program, dispatch, result))
                    if progress:
                        progress()
                    if failures == options.most_failures:
                        break
        return FuzzResult(tuple(results), seed=options.seed)

    def _judged(self, number: int, dispatch: Dispatch, execution: Execution) -> ProgramResult:
        judged = judge(dispatch, execution, CompareOptions("reference")).judgement
        where = "", number, dispatch.name, self._device.info.name, execution.executed
        buffers = judged.buffers if is_failure(judged.verdict) else ()
        return ProgramResult(*where, judged.verdict, judged.reason, buffers, dispatch.name, bool(execution.flaky_crash))

    def _shrunk(
        self, program: Program, dispatch: Dispatch, result: ProgramResult
    ) -> tuple[Program, Dispatch, ProgramResult]:
        failing = {program: (dispatch, result)}

        def fails(other: Program) -> bool:
            dispatch = dispatch_of(other)
            judged = self._judged(result.index, dispatch, self._device.run(dispatch, self._run))
            if judged.verdict == result.verdict:
                failing[other] = dispatch, judged
            return other in failing

        # Each program that hangs costs the whole timeout, so those are only pruned.
        most_runs = 0 if result.verdict == "timeout" else self._options.shrink_runs
        smallest = shrink(self._strategy, self._options.seed, result.index, fails, most_runs)
        dispatch, judged = failing[smallest]
        return smallest, dispatch, replace(judged, original=result.name)

    def _kept(self, program: Program, dispatch: Dispatch, result: ProgramResult) -> ProgramResult:
        if self._keep and (is_failure(result.verdict) or result.flaky_crash) and program not in self._paths:
            self._paths[program] = self._keep(result, dispatch)
        return replace(result, trace=self._paths.get(program, ""))
