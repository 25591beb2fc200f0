"""Run generated programs on a device against the reference, and shrink those that fail."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.errors import UnsupportedError
from tracetool.trace.model import Dispatch
from tracetool.verdict.compare import CompareOptions
from tracetool.verdict.results import DispatchResult, Judgement, Result, Verdict, is_failure, worst
from tracetool.workflows.fuzz.emit import dispatch_of, name_of
from tracetool.workflows.fuzz.programs import Program
from tracetool.workflows.fuzz.search import generate, shrink
from tracetool.workflows.fuzz.strategies import programs
from tracetool.workflows.replay import judge
from tracetool.workflows.selection import Progress
from tracetool.workflows.suite.target import standard_target, target_of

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure(DispatchResult):
    """The shrunk program's result, with the index of the case that it came from."""

    original: str
    """The name of the program as it was generated."""


@dataclass(frozen=True)
class FuzzResult(Result):
    """Special values leave some cases undecided. As long as others are decided, those do not count."""

    seed: int = field(kw_only=True)

    def __post_init__(self) -> None:
        verdicts: list[Verdict] = [case.verdict for case in self.dispatches]
        decided = [verdict for verdict in verdicts if verdict not in ("inconclusive", "unsupported")]
        object.__setattr__(self, "verdict", worst(decided or verdicts))


Keep = Callable[[Failure, Dispatch], str]
"""Sees each different shrunk failure, and returns the path to which it wrote it."""


def fuzz(
    device: Device,
    options: FuzzOptions | None = None,
    *,
    run: RunOptions | None = None,
    keep: Keep | None = None,
    progress: Progress | None = None,
) -> FuzzResult:
    """Natively by default. If `run` allows lowering, the programs have the suite's standard shapes and types."""
    return _Campaign(device, options or FuzzOptions(), run or RunOptions(native=True), keep).run(progress)


class _Campaign:
    def __init__(self, device: Device, options: FuzzOptions, run: RunOptions, keep: Keep | None) -> None:
        self._device, self._options, self._run, self._keep = device, options, run, keep
        info = device.info
        target = target_of(info) if run.native else replace(standard_target(info.subgroup_size or 32), flexible=())
        if not (target.products or target.vectors):
            raise UnsupportedError(info.problem or f"{info.name} has no cooperative matrices or vectors to fuzz")
        self._strategy = programs(target)
        self._comparison = CompareOptions("reference", subgroup_size=info.subgroup_size, timeout=run.timeout)
        self._paths: dict[Program, str] = {}

    def run(self, progress: Progress | None) -> FuzzResult:
        options, started, failures = self._options, time.monotonic(), 0
        results: list[DispatchResult] = []
        with ThreadPoolExecutor(os.cpu_count()) as compilers:
            while len(results) != options.cases and failures < options.most_failures:
                if options.seconds is not None and results and time.monotonic() - started > options.seconds:
                    break
                numbers = range(len(results), min(len(results) + _BATCH, options.cases or len(results) + _BATCH))
                batch = [generate(self._strategy, options.seed, number) for number in numbers]
                dispatches = list(compilers.map(dispatch_of, batch))
                executions = list(self._device.run_all(dispatches, self._run))
                for number, program, dispatch, execution in zip(numbers, batch, dispatches, executions, strict=True):
                    result = self._judged(number, dispatch, execution)
                    failures += is_failure(result.verdict)
                    results.append(self._shrunk(program, dispatch, result) if is_failure(result.verdict) else result)
                    if progress:
                        progress()
                    if failures == options.most_failures:
                        break
        return FuzzResult(tuple(results), seed=options.seed)

    def _judged(self, number: int, dispatch: Dispatch, execution: Execution) -> DispatchResult:
        # Undecided cases do not count here, and a crash that did not come again must.
        judged = (
            Judgement("crash", execution.flaky_crash)
            if execution.flaky_crash
            else judge(dispatch, execution, self._comparison)
        )
        where = "", number, dispatch.name, self._device.info.name, execution.executed
        return DispatchResult(
            *where, judged.verdict, judged.reason, judged.buffers if is_failure(judged.verdict) else ()
        )

    def _shrunk(self, program: Program, dispatch: Dispatch, result: DispatchResult) -> Failure:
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
        where = "", judged.index, judged.name, judged.device, judged.executed
        failure = Failure(*where, judged.verdict, judged.reason, judged.buffers, original=name_of(program))
        if self._keep and smallest not in self._paths:
            self._paths[smallest] = self._keep(failure, dispatch)
        return replace(failure, trace=self._paths.get(smallest, ""))
