"""JUnit XML: a suite for each trace on each device, and a case for each dispatch."""

import os
import xml.etree.ElementTree as xml
from collections.abc import Sequence
from pathlib import Path

from tracetool.cli.printing import printable
from tracetool.cli.regression import describe, headline
from tracetool.errors import TracetoolError
from tracetool.output import check_target, staged_output, staging_path
from tracetool.workflows.regression.assessment import Assessment

_TAGS = {"failure": "failure", "unexpected-pass": "failure", "known": "skipped", "undecided": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def check_junit_target(path: Path) -> None:
    """An earlier report is replaced, as CI expects. A trace that slipped into its place is not."""
    check_target(path, force=True)
    if path.exists():
        with path.open("rb") as file:
            start = file.read(1024)
        if start and b"<testsuite" not in start:
            raise TracetoolError(f"{path} exists and is no JUnit report, so it is not replaced")
    # Better now than after the run.
    if not os.access(staging_path(path).parent, os.W_OK):
        raise TracetoolError(f"cannot write {path}: its folder is read-only")


def write_junit(path: Path, assessments: Sequence[Assessment], problems: Sequence[str] = ()) -> None:
    root = _element(None, "testsuites", name="tracetool")
    for assessment in assessments:
        _add_suite(root, assessment)
    for problem in problems:
        suite = _element(root, "testsuite", name="fleet")
        _element(_element(suite, "testcase", classname="fleet", name=problem), "error", message=problem)
    for element in (root, *root):
        element.attrib |= {name: str(sum(1 for _ in element.iter(tag))) for name, tag in _COUNTS.items()}
    xml.indent(root)
    with staged_output(path, force=True) as staged:
        xml.ElementTree(root).write(staged, encoding="utf-8", xml_declaration=True)


def _add_suite(root: xml.Element, assessment: Assessment) -> None:
    run, info = assessment.run, assessment.run.seat.info
    # CI systems tell cases apart by class and name, and a fleet runs one trace on several devices.
    group = f"{run.trace} on {run.device}" if run.seat.label else run.trace
    suite = _element(root, "testsuite", name=group, time=f"{run.seconds:.3f}")
    properties = _element(suite, "properties")
    _element(properties, "property", name="device", value=info.name)
    _element(properties, "property", name="driver", value=f"{info.driver} {info.driver_version}".strip())
    if not assessment.dispatches:
        case = _element(suite, "testcase", classname=group, name="trace")
        _element(case, "error" if run.error else "skipped", message=run.error or "there is no dispatch")
    seconds = f"{run.seconds / max(len(assessment.dispatches), 1):.6f}"
    for each in assessment.dispatches:
        name = f"dispatch {each.result.index}" + f" ({each.result.name})" * bool(each.result.name)
        case = _element(suite, "testcase", classname=group, name=name, time=seconds)
        if each.status != "pass":
            kind = each.status if each.status == "unexpected-pass" else each.result.verdict
            _element(case, _TAGS[each.status], type=kind, message=headline(each)).text = describe(each)


def _element(parent: xml.Element | None, tag: str, **attributes: str) -> xml.Element:
    """XML cannot hold most control characters at all, not even escaped."""
    values = {name: printable(value) for name, value in attributes.items()}
    return xml.Element(tag, values) if parent is None else xml.SubElement(parent, tag, values)
