"""Sorts results into passes, known failures, new failures and unexpected passes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.results import EXIT_CODES, DispatchResult, is_pass
from tracetool.workflows.regression.known import KnownFailure, KnownFailures
from tracetool.workflows.regression.replays import TraceRun

Status = Literal["pass", "known", "undecided", "unexpected-pass", "failure"]
_STATUSES: dict[int, Status] = {0: "pass", 125: "undecided", 1: "failure"}


@dataclass(frozen=True, slots=True)
class Assessed:
    result: DispatchResult
    status: Status
    entry: KnownFailure | None = None
    """The line that this result was held against."""


@dataclass(frozen=True)
class Assessment:
    run: TraceRun
    dispatches: tuple[Assessed, ...]

    def having(self, status: Status) -> list[Assessed]:
        return [each for each in self.dispatches if each.status == status]

    @property
    def exit_code(self) -> int:
        if self.run.error:
            return 2
        if self.having("failure") or self.having("unexpected-pass"):
            return 1
        return 125 if self.having("undecided") or not self.dispatches else 0


def assess(run: TraceRun, known: KnownFailures | None = None, *, is_partial: bool = False) -> Assessment:
    """`is_partial`: only some dispatches ran, which cannot show that a whole trace passes."""
    by_index: dict[int | None, list[KnownFailure]] = defaultdict(list)
    for entry in known.entries(run.trace, run.host.spec, run.host.info) if known else []:
        by_index[entry.index].append(entry)
    results = run.result.dispatches
    rest_passes = not is_partial and all(is_pass(each.verdict) for each in results if each.index not in by_index)
    assessed = []
    for result in results:
        entries = by_index.get(result.index) or by_index.get(None, [])
        status = _STATUSES[EXIT_CODES[result.verdict]]
        allowing = next((entry for entry in entries if entry.allows(result.verdict)), None)
        if allowing:
            assessed.append(Assessed(result, "pass" if status == "pass" else "known", allowing))
        elif status == "pass" and entries and (result.index in by_index or rest_passes):
            assessed.append(Assessed(result, "unexpected-pass", entries[0]))
        else:
            assessed.append(Assessed(result, status, entries[0] if entries and status != "pass" else None))
    return Assessment(run, tuple(assessed))


def exit_code(assessments: Sequence[Assessment], problems: Sequence[str] = ()) -> int:
    """`problems` are devices that should have taken part, and did not."""
    codes = {each.exit_code for each in assessments} | ({125} if problems else set())
    return next((code for code in (2, 1, 125) if code in codes), 0)
