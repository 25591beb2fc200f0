import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracetool.cli import options
from tracetool.cli.printing import COLOURS, plural, print_json, print_table, progress_bar, say
from tracetool.text import first_few
from tracetool.workflows.suite import FAMILIES

if TYPE_CHECKING:
    from tracetool.devices.base import DeviceInfo
    from tracetool.trace.model import Dispatch
    from tracetool.workflows.suite.conformance import CaseResult, SuiteResult

_FAILURES_IN_FULL = 10
_TOPICS_NAMED = 4

family_option = click.option(
    "--family", "families", type=click.Choice(FAMILIES), multiple=True, help="Only this family. May be repeated."
)
name_option = click.option(
    "--name",
    "names",
    metavar="TEXT",
    multiple=True,
    help="Only cases with this in their name, or whose name matches this pattern. May be repeated.",
)


@click.command("suite")
@options.device_option
@family_option
@name_option
@click.option("--list", "only_list", is_flag=True, help="Name the cases that this device gets, and run none.")
@click.option("--lower", is_flag=True, help="Run what the device lacks too, by lowering it.")
@click.option("--subgroup-size", type=click.Choice([str(1 << n) for n in range(8)]), help="[default: the device's]")
@options.output_option(
    metavar="FOLDER",
    help="Where each failing case becomes a trace.  [default: a new folder suite-failures, if any fails]",
)
@click.option("--all", "keep_all", is_flag=True, help="Write every case to the folder, whatever its verdict.")
@options.force_option
@click.option("-j", "--jobs", type=click.IntRange(1, 64), metavar="N", help="Processes.  [default: up to 8]")
@options.junit_option
@options.timeout_option
@options.json_option
def command(
    device: str | None,
    families: tuple[str, ...],
    names: tuple[str, ...],
    only_list: bool,
    lower: bool,
    subgroup_size: str | None,
    output: Path | None,
    keep_all: bool,
    force: bool,
    jobs: int | None,
    junit: Path | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Run the built-in conformance cases.

    They take the shapes and types that the device has. What it lacks is listed, and neither passes nor fails.
    A case that meets a known fault of the driver fails, and says so.

    \b
    Example:
      tracetool suite --device lavapipe
      tracetool suite --family offsets --name f16 -o failures
    """
    from tracetool.devices.select import open_device

    with open_device(device) as opened, ExitStack() as stack:
        from tracetool.cli.junit import check_junit_target
        from tracetool.devices.base import RunOptions
        from tracetool.verdict.results import is_failure
        from tracetool.workflows.suite.case_folder import CaseFolder
        from tracetool.workflows.suite.catalog import suite_entries
        from tracetool.workflows.suite.conformance import run_suite
        from tracetool.workflows.suite.execution import driver_processes

        lanes = int(subgroup_size) if subgroup_size else None
        entries = suite_entries(opened.info, families, names, lower=lower, subgroup_size=lanes)
        if only_list:
            _print_list([(entry.family, entry.name, entry.case is None) for entry in entries], as_json)
            return
        if junit:
            check_junit_target(junit)
        folder = CaseFolder(output, force, "suite-cases" if keep_all else "suite-failures")

        def keep(case: "CaseResult", dispatch: "Dispatch") -> str:
            if not (keep_all or is_failure(case.verdict)):
                return ""
            description = f"A case of the suite's {case.family} family. The expected values are NumPy's."
            return folder.keep(f"{case.family}.{case.name}", dispatch, description)

        jobs = jobs or driver_processes(sum(entry.case is not None for entry in entries))
        twins = [stack.enter_context(open_device(device)) for _ in range(jobs - 1)]
        run = RunOptions(timeout, native=not lower)
        with progress_bar("Testing", len(entries)) as advance:
            result = run_suite(opened, entries, twins=twins, run=run, keep=keep, progress=advance)
        if junit:
            _write_junit(junit, result, opened.info)
    if as_json:
        print_json(result)
    else:
        _print_result(result)
        if folder.count:
            say(f"Wrote {plural(folder.count, 'trace')} to {folder.path}")
    sys.exit(result.exit_code)


def _write_junit(path: Path, result: "SuiteResult", info: "DeviceInfo") -> None:
    from tracetool.cli.junit import JUnitCase, JUnitSuite, write_junit
    from tracetool.verdict.results import EXIT_CODES, is_failure

    families: dict[str, list[JUnitCase]] = defaultdict(list)
    for case in result.dispatches:
        entry = JUnitCase(case.name)
        if EXIT_CODES[case.verdict]:
            message = f"known fault of {case.known_fault}; {case.reason}" if case.known else case.reason
            entry = JUnitCase(case.name, "failure" if is_failure(case.verdict) else "skipped", case.verdict, message)
        families[case.family].append(entry)
    write_junit(path, [JUnitSuite(family, cases, info) for family, cases in families.items()])


def _print_list(cases: list[tuple[str, str, bool]], as_json: bool) -> None:
    if as_json:
        print_json({"cases": [{"family": family, "name": name, "lacking": lacks} for family, name, lacks in cases]})
        return
    for family, name, lacks in cases:
        say(f"{family:<11} {name} (lacking)" if lacks else f"{family:<11} {name}")


def _print_result(result: "SuiteResult") -> None:
    from tracetool.cli.results import print_dispatch
    from tracetool.verdict.results import EXIT_CODES

    cases = result.dispatches
    troubled = [case for case in cases if EXIT_CODES[case.verdict] and not case.lacking]
    troubled.sort(key=lambda case: (case.known, EXIT_CODES[case.verdict]))
    for place, case in enumerate(troubled):
        if place < _FAILURES_IN_FULL:
            print_dispatch(case)
        else:
            say(f"{case.name}: {case.verdict}")
        if case.known:
            say(f"  known fault of {case.known_fault}")
    _print_lacking([case for case in cases if case.lacking])

    columns = {0: "passed", 1: "failed", 125: "undecided"}
    counts = Counter((case.family, "lacking" if case.lacking else columns[EXIT_CODES[case.verdict]]) for case in cases)
    heading = [*columns.values(), "lacking"]
    families = dict.fromkeys(case.family for case in cases)
    print_table([["family", *heading], *([family, *(counts[family, each] for each in heading)] for family in families)])
    ran = [case for case in cases if not case.lacking]
    passed, lowered = len(ran) - len(troubled), sum(case.executed == "lowered" for case in ran)
    tally = f"{passed:,} of {plural(len(ran), 'case')} passed" if ran else "no case can run"
    summary = [f"{result.verdict}: {tally} on {cases[0].device}"]
    if lowered:
        summary.append(f"{lowered:,} lowered")
    if known := sum(case.known for case in cases):
        summary.append(f"{known:,} of {plural(len(result.failures), 'failure')} known")
    say(", ".join(summary), COLOURS[result.exit_code])


def _print_lacking(cases: "list[CaseResult]") -> None:
    topics: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for case in cases:
        topics[case.family, case.reason][case.name.partition(".")[0]] = None
    if topics:
        say("Lacking, so neither passed nor failed (--json names all):")
    for (family, reason), names in topics.items():
        say(f"  {family}: {reason}")
        say(f"    {first_few(list(names), _TOPICS_NAMED)}")
    if topics:
        say()
