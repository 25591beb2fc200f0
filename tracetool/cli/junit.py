"""JUnit XML reports."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from tracetool.devices.base import DeviceInfo
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.output import check_target, staged_output, staging_path
from tracetool.text import printable

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class JUnitCase:
    name: str
    outcome: Literal["failure", "error", "skipped"] | None = None
    """None for a pass."""
    type: str = ""
    message: str = ""
    text: str = ""
    """It must have no control characters but line ends."""


@dataclass(frozen=True)
class JUnitSuite:
    name: str
    cases: Sequence[JUnitCase]
    info: DeviceInfo | None = None
    seconds: float = 0.0
    """Each case gets an equal share."""


def check_junit_target(path: Path) -> None:
    """Refuses before the run what could not be written after it. Only our own report is replaced, as CI expects."""
    check_target(path, force=True, recognise=_is_our_report)
    if not os.access(staging_path(path).parent, os.W_OK):
        raise TracetoolError(f"cannot write {path}: its folder is read-only")


def write_junit(path: Path, suites: Iterable[JUnitSuite]) -> None:
    import xml.etree.ElementTree as xml  # Every replay loads this module, and few write a report.

    def add(parent: xml.Element, tag: str, **attributes: str) -> xml.Element:
        """XML cannot hold most control characters at all, not even escaped."""
        return xml.SubElement(parent, tag, {name: printable(value) for name, value in attributes.items() if value})

    root = xml.Element("testsuites", name="tracetool")
    for suite in suites:
        parent = add(root, "testsuite", name=suite.name, time=f"{suite.seconds:.3f}")
        if info := suite.info:
            properties = add(parent, "properties")
            add(properties, "property", name="device", value=info.name)
            add(properties, "property", name="driver", value=f"{info.driver} {info.driver_version}".strip())
        for case in suite.cases:
            seconds = f"{suite.seconds / len(suite.cases):.6f}"
            element = add(parent, "testcase", classname=suite.name, name=case.name, time=seconds)
            if case.outcome:
                add(element, case.outcome, type=case.type, message=case.message).text = case.text
    for element in (root, *root):
        element.attrib |= {name: str(sum(1 for _ in element.iter(tag))) for name, tag in _COUNTS.items()}
    xml.indent(root)
    with staged_output(path, force=True, recognise=_is_our_report) as staged:
        xml.ElementTree(root).write(staged, encoding="utf-8", xml_declaration=True)


def _is_our_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<testsuites name="tracetool"' in file.read(100)
