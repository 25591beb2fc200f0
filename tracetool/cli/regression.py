"""The results of several traces, devices or known failures, as people and scripts read them."""

import io
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

import click
import msgspec

from tracetool.cli.printing import plural, print_json, print_table, say, warn
from tracetool.cli.results import COLOURS, print_dispatch, print_result
from tracetool.verdict.results import Verdict, worst
from tracetool.workflows.regression.assessment import Assessed, Assessment, Status, exit_code
from tracetool.workflows.regression.known import line_for

_SHOWN_IN_FULL = 10
_NAMES: dict[Status, str] = {
    "failure": "new failure",
    "unexpected-pass": "unexpected pass",
    "undecided": "undecided",
    "known": "known",
    "pass": "passed",
}


def finish_runs(assessments: Sequence[Assessment], problems: Sequence[str], has_known: bool, as_json: bool) -> NoReturn:
    for error in dict.fromkeys(each.run.error for each in assessments if each.run.error):
        warn(f"tracetool: {error}")
    if as_json:
        print_json(_document(assessments, problems, has_known))
    elif len(assessments) == 1 and not (has_known or assessments[0].run.seat.label):
        print_result(assessments[0].run.result)
    else:
        _print_details(assessments, has_known)
        _print_grid(assessments)
        _print_summary(assessments, problems, has_known)
    sys.exit(exit_code(assessments, problems))


def headline(assessed: Assessed) -> str:
    result, entry = assessed.result, assessed.entry
    if entry and assessed.status == "unexpected-pass":
        return f"unexpected pass: {entry.place} lists it as {entry.word}"
    if entry:
        known = "known" if assessed.status == "known" else f"but listed as {entry.word}"
        return f"{result.verdict}, {known} ({entry.place})"
    return ": ".join(filter(None, [result.verdict, result.reason.partition("\n")[0]]))


def describe(assessed: Assessed) -> str:
    """What `replay` prints about a dispatch, for a report. It has no control characters but line ends."""
    with redirect_stdout(io.StringIO()) as text:
        _print_assessed(assessed)
    return click.unstyle(text.getvalue())


def _print_assessed(assessed: Assessed) -> None:
    print_dispatch(assessed.result, with_trace=True)
    if assessed.entry:
        say(f"  {headline(assessed)}")


def _verdict(assessments: Sequence[Assessment], problems: Sequence[str]) -> Verdict:
    verdict = worst(each.run.verdict for each in assessments)
    return worst([verdict, "inconclusive"]) if problems else verdict


def _document(assessments: Sequence[Assessment], problems: Sequence[str], has_known: bool) -> dict[str, Any]:
    dispatches = [
        msgspec.to_builtins(each.result) | {"status": each.status} if has_known else each.result
        for assessment in assessments
        for each in assessment.dispatches
    ]
    traces = [
        {"trace": run.trace, "device": run.device, "verdict": run.verdict, "error": run.error or None}
        for run in (each.run for each in assessments)
    ]
    document = {"verdict": _verdict(assessments, problems), "dispatches": dispatches, "traces": traces}
    return document | ({"problems": problems} if problems else {})


def _print_details(assessments: Sequence[Assessment], has_known: bool) -> None:
    for status in ("failure", "undecided"):
        found = [(each, assessment.run) for assessment in assessments for each in assessment.having(status)]
        for each, run in found[:_SHOWN_IN_FULL]:
            _print_assessed(each)
            if run.seat.label:
                say(f"  on {run.seat.label}")
        if rest := len(found[_SHOWN_IN_FULL:]):
            say(f"... and {rest:,} more; --json and --junit have them all")
    if not has_known:
        return
    passes = {
        f"{each.result.trace} on {assessment.run.device}: {headline(each)}": None
        for assessment in assessments
        for each in assessment.having("unexpected-pass")
    }
    for line in passes:
        say(line, "red")
    for device in dict.fromkeys(each.run.device for each in assessments):
        on_device = [each for each in assessments if each.run.device == device]
        new = [each.result for one in on_device for each in one.having("failure") + one.having("undecided")]
        if new:
            say(f"To accept these on {device}, add to the known failures:")
        for result in new:
            say(f"  {line_for(result.trace, result.index, result.verdict)}")


def _print_grid(assessments: Sequence[Assessment]) -> None:
    devices = list(dict.fromkeys(each.run.device for each in assessments))
    rows = [assessments[start : start + len(devices)] for start in range(0, len(assessments), len(devices))]
    print_table([("trace", *devices), *((row[0].run.trace, *map(_cell, row)) for row in rows)])


def _cell(assessment: Assessment) -> str:
    run = assessment.run
    if run.error:
        return "unreadable"
    remarks = ["lowered"] * any(each.executed == "lowered" for each in run.result.dispatches)
    if assessment.having("unexpected-pass"):
        remarks.append("unexpected pass")
    elif assessment.having("known"):
        remarks.append("partly known" if assessment.exit_code else "known")
    return run.verdict + f" ({', '.join(remarks)})" * bool(remarks)


def _print_summary(assessments: Sequence[Assessment], problems: Sequence[str], has_known: bool) -> None:
    every = [each for assessment in assessments for each in assessment.dispatches]
    devices = len({each.run.device for each in assessments})
    size = f"{plural(len(every), 'dispatch')} of {plural(len(assessments) // devices, 'trace')}"
    code = exit_code(assessments, problems)
    if has_known:
        counts = Counter(each.status for each in every)
        parts = [f"{name}: {counts[status]:,}" for status, name in _NAMES.items() if counts[status]]
        word = {0: "as expected", 125: "undecided"}.get(code, "not as expected")
    else:
        parts = [f"{count:,} {name}" for name, count in Counter(each.result.verdict for each in every).most_common()]
        word = _verdict(assessments, problems)
    unreadable = sum(bool(each.run.error) for each in assessments)
    parts += [f"{unreadable:,} unreadable"] * bool(unreadable)
    parts += [f"{plural(len(problems), 'device')} missing"] * bool(problems)
    say(
        f"{word}: {size}" + f" on {devices} devices" * (devices > 1) + f"; {', '.join(parts)}", COLOURS.get(code, "red")
    )
