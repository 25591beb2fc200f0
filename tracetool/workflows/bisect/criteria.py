"""The criteria of a bisection: a change of verdict, of bits, of speed, or in what compiles."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Literal

from tracetool.lazy_dataclass import dataclass
from tracetool.text import dispatch_list
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.results import EXIT_CODES, Verdict, is_failure, worst
from tracetool.workflows.bisect.driver_sources import DriverSource
from tracetool.workflows.bisect.journal import BisectOptions, Journal
from tracetool.workflows.bisect.measurement import AS_RECORDED, Request, Runs

# A pass is repeated until a failure that is as flaky as on another version would be missed no more often than this.
MISS_CHANCE = 0.01
_MOST_RUNS_FACTOR = 20
_FEWEST_SAMPLES, _MANY_SAMPLES, _MOST_SAMPLES = 4, 7, 10
_LEVEL_OF_EXIT_CODE = {0: 0, 1: 1, 125: None}


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict | Literal["steady", "slower", "faster"]
    level: int | None
    """Higher is worse, and 0 is a pass. None: this version does not tell."""
    reason: str = ""
    runs: int = 0
    failures: int = 0


@dataclass
class Criterion(ABC):
    """Gives each version an outcome for each subject, which is the index of a dispatch, from the journal."""

    trace: Trace
    versions: Sequence[str]
    indices: Sequence[int]
    options: BisectOptions
    journal: Journal
    source: DriverSource
    run: Callable[[str, Request], None]
    """Measures a version, and adds that to the journal."""

    def subjects(self) -> Sequence[int]:
        return self.indices

    @abstractmethod
    def measure(self, version: str, subjects: Sequence[int]) -> None:
        """Runs what is still missing for `outcome`, which may be nothing."""

    @abstractmethod
    def outcome(self, version: str, subject: int) -> Outcome | None:
        """None if it was not measured."""

    def notes(self, subjects: Sequence[int]) -> list[str]:
        return []


class Verdicts(Criterion):
    """A version passes if the judge passes every run."""

    _kind: Literal["verdicts", "bits", "compile"] = "verdicts"
    _fewest_runs = 1

    def measure(self, version: str, subjects: Sequence[int]) -> None:
        while version not in self.journal.problems:
            missing = {index: count for index in subjects if (count := self._missing_runs(version, index)) > 0}
            if not missing:
                return
            runs = max(missing.values())
            options = self.options
            self.run(version, Request(self._kind, tuple(missing), runs, options.timeout, options.comparison))

    def outcome(self, version: str, subject: int) -> Outcome | None:
        runs = self.journal.runs[version].get(subject)
        problem = self.journal.problems.get(version)
        outcome = self._outcome_of(runs, subject) if runs else None
        # A pass whose further runs could not be made is not proved, but a failure stands.
        return Outcome("unsupported", None, problem) if problem and not (outcome and outcome.level) else outcome

    def notes(self, subjects: Sequence[int]) -> list[str]:
        rate, index = min(((self._flaky_rate(index), index) for index in subjects), default=(1.0, 0))
        outcomes = [self.outcome(version, index) for version in self.journal.drivers]
        passes = [outcome.runs for outcome in outcomes if outcome and outcome.level == 0]
        if rate == 1 or not passes:
            return []
        missed = (1 - rate) ** min(passes)
        note = f"dispatch {index} is flaky, down to {rate:.1%} of runs; each pass had {min(passes):,} or more"
        if missed > MISS_CHANCE:
            note += f"; that misses such a failure {missed:.0%} of the time, so raise --repeat"
        return [note]

    def _outcome_of(self, runs: Runs, subject: int) -> Outcome:
        failures = sum(count for verdict, count in runs.verdicts.items() if is_failure(verdict))
        return Outcome(runs.verdict, _LEVEL_OF_EXIT_CODE[EXIT_CODES[runs.verdict]], runs.reason, runs.count, failures)

    def _missing_runs(self, version: str, index: int) -> int:
        wanted = max(self.options.repeat, self._fewest_runs)
        outcome = self.outcome(version, index)
        if outcome and outcome.level != 0:
            return 0
        if wanted > 1 and (rate := self._flaky_rate(index)) < 1:
            # Half the rate, since it is an estimate from few runs.
            needed = math.ceil(math.log(MISS_CHANCE) / math.log1p(-rate / 2))
            wanted = min(max(wanted, needed), _MOST_RUNS_FACTOR * wanted)
        return wanted - (outcome.runs if outcome else 0)

    def _flaky_rate(self, index: int) -> float:
        """The lowest share of failing runs on a version that fails."""
        outcomes = (self.outcome(version, index) for version in self.journal.drivers)
        return min((each.failures / each.runs for each in outcomes if each and each.failures), default=1.0)


class Compiles(Verdicts):
    """A version passes if it makes a pipeline of every kernel."""

    _kind = "compile"


class Bits(Verdicts):
    """A version passes if it writes what the first one does, or what the last one does if that is the recording."""

    _kind = "bits"
    # A second run shows bits that change by themselves, as those of atomics may.
    _fewest_runs = 2

    def subjects(self) -> Sequence[int]:
        return [index for index in self.indices if not self._why_unstable(index)]

    def notes(self, subjects: Sequence[int]) -> list[str]:
        left_out = defaultdict(list)
        for index in self.indices:
            left_out[self._why_unstable(index)].append(index)
        return super().notes(subjects) + [
            f"{dispatch_list(each)} left out: {why}" for why, each in left_out.items() if why
        ]

    def _outcome_of(self, runs: Runs, subject: int) -> Outcome:
        outcome, baseline = super()._outcome_of(runs, subject), self._baseline(subject)
        if outcome.level == 0 and (why := self._why_unstable(subject)):
            return Outcome("inconclusive", None, why, runs.count)
        if others := sum(count for name, count in runs.outputs.items() if name not in baseline):
            verdict = worst([runs.verdict, "mismatch"])
            return Outcome(verdict, 1, "", runs.count, outcome.failures + others)
        return outcome

    def _why_unstable(self, index: int) -> str:
        """Says why a correct driver may change this dispatch's bits from one run to the next, if it may."""
        if len(self._baseline(index)) > 1:
            return "the bits vary from run to run on one driver"
        # A race can go the same way in every run on one driver, and another way on the next.
        outputs = {name for runs in self.journal.runs.values() if index in runs for name in runs[index].outputs}
        return self._unpredictable(index) if len(outputs) > 1 else ""

    @cached_property
    def _unpredictable(self) -> Callable[[int], str]:
        return cache(lambda index: _why_unpredictable(self.trace.dispatches[index], self.options.timeout))

    def _baseline(self, index: int) -> set[str]:
        seen = (self.journal.runs[version].get(index) for version in self.versions)
        ran = [runs for runs in seen if runs and (runs.outputs or is_failure(runs.verdict))]
        if ran and set(ran[-1].outputs) == {AS_RECORDED}:
            return {AS_RECORDED}
        return next((set(runs.outputs) for runs in [*ran[:1], *ran[::-1]] if runs.outputs), set())


class Speed(Criterion):
    """Compares the dispatches' total time with that of the first version that can be timed.

    Each sample is a process of its own, since processes differ more than the runs in one do. The two versions take
    turns, so that a machine that gets busy or hot slows both.
    """

    def subjects(self) -> Sequence[int]:
        return self.indices[:1]

    def measure(self, version: str, subjects: Sequence[int]) -> None:
        while self._needs_sample(version):
            self._sample(version)
            if (first := self._first()) and first != version and self.source.is_available(first):
                self._sample(first)

    def outcome(self, version: str, subject: int) -> Outcome | None:
        if problem := self.journal.problems.get(version):
            return Outcome("unsupported", None, problem)
        first, samples = self._first(), self.journal.seconds[version]
        if not (first and samples):
            return None
        if first == version:
            return Outcome("steady", 0, runs=len(samples))
        (low, high), (first_low, first_high) = _spread(samples), _spread(self.journal.seconds[first])
        factor = 1 + (self.options.slower or 0)
        ratio = low / max(first_low, 1e-12)
        reason = f"{ratio:.2f} times the time of {first}"
        if low > factor * first_high:
            return Outcome("slower", 1, reason, len(samples))
        if first_low > factor * high:
            return Outcome("faster", -1, reason, len(samples))
        if high <= factor * first_low and first_high <= factor * low:
            return Outcome("steady", 0, reason, len(samples))
        return Outcome("inconclusive", None, f"{reason}, which is within the noise of the limit", len(samples))

    def _first(self) -> str | None:
        journal = self.journal
        return next((each for each in self.versions if journal.seconds[each] and each not in journal.problems), None)

    def _needs_sample(self, version: str) -> bool:
        count = len(self.journal.seconds[version])
        if version in self.journal.problems or count >= _MOST_SAMPLES:
            return False
        # A version that must be installed by hand gives all its samples while it is there.
        if not self.source.is_side_by_side(version):
            return True
        outcome = self.outcome(version, 0)
        return not outcome or outcome.level is None or count < _FEWEST_SAMPLES

    def _sample(self, version: str) -> None:
        self.run(version, Request("time", tuple(self.indices), 1, self.options.timeout, self.options.comparison))


def _why_unpredictable(dispatch: Dispatch, timeout: float) -> str:
    from tracetool.reference import FAULTS, Settings
    from tracetool.verdict.prediction import predict

    if dispatch.kernel is None:
        return ""
    evaluation = predict(dispatch, Settings(timeout=timeout, bounds=False)).evaluation
    kinds = (origin.kind for origin in evaluation.affecting() if origin.kind in (*FAULTS, "race", "order"))
    return next((f"the shader does not define the bits ({kind})" for kind in kinds), "")


def _spread(samples: Sequence[float]) -> tuple[float, float]:
    """Bounds the true time. Noise adds time, so of many samples the quickest third tell."""
    ordered = sorted(samples)
    return ordered[0], ordered[len(samples) // 3 if len(samples) >= _MANY_SAMPLES else -1]
