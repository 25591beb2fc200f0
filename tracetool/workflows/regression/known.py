"""The file of known failures: `TRACE[:DISPATCH],VERDICT` or `...,KIND [at PLACE]`, under headings that name drivers."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tracetool.devices.base import DeviceInfo
from tracetool.devices.versions import VersionRange, is_called
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.output import note_input
from tracetool.trace.bundle import MANIFEST
from tracetool.verdict.results import EXIT_CODES, Verdict, is_failure

_WORDS = (*(verdict for verdict, code in EXIT_CODES.items() if code), "fail", "flaky")
FINDING_KINDS = (
    *("out-of-bounds", "misaligned", "race", "uninitialized", "overflow", "layout-dependent", "subgroup-size"),
    *("non-uniform", "unsupported-shape", "invalid-spirv", "nan", "hazard", "not-coherent", "endless-loop", "limit"),
    *("push-constants", "invalid-usage", "address-dependent"),
)
"""Listed here, since `replay` reads the same file and must not load the checks."""
_ANY_TRACE = "*"
_ENTRY = re.compile(
    r"(?P<trace>.+?)(?::(?P<index>[0-9]{1,18}))?\s*,\s*(?P<word>[\w-]+)(?:\s+at\s+(?P<at>[^#]*[^#\s]))?\s*(?:#[^\n]*)?"
)
_HEADING = re.compile(r"\[\s*(?P<driver>[^\]]*[^\]\s])\s*\]\s*(?:#.*)?")


@dataclass(frozen=True)
class KnownFailure:
    place: str
    """The file and line."""
    driver: str | None
    index: int | None
    word: str
    at: str = ""
    """For a kind of finding: a source file with or without a line, `shader HASH`, or a dispatch's name."""

    def allows(self, verdict: Verdict) -> bool:
        if self.word == "flaky":
            # A crash that does not come again is `inconclusive`.
            return verdict != "unsupported"
        return is_failure(verdict) if self.word == "fail" else verdict == self.word


class KnownFailures:
    def __init__(self, *paths: Path) -> None:
        self._entries: dict[tuple[str, ...], list[KnownFailure]] = defaultdict(list)
        self._findings: dict[tuple[str, ...], list[KnownFailure]] = defaultdict(list)
        for path in paths:
            for trace, entry in _read(path):
                (self._findings if entry.word in FINDING_KINDS else self._entries)[_parts(trace)].append(entry)

    def entries(self, trace: str, spec: str | None, info: DeviceInfo | None) -> list[KnownFailure]:
        """Returns this device's verdicts for the longest listed end of the trace's path."""
        return next(filter(None, (_for(self._entries.get(end, []), spec, info) for end in _ends(trace))), [])

    def findings(
        self, trace: str, spec: str | None, info: DeviceInfo | None
    ) -> tuple[list[KnownFailure], list[KnownFailure]]:
        """Returns those listed for any end of the trace's path, and those listed for every trace."""
        own = [each for end in _ends(trace) for each in self._findings.get(end, [])]
        return _for(own, spec, info), _for(self._findings.get((_ANY_TRACE,), []), spec, info)


def _ends(trace: str) -> list[tuple[str, ...]]:
    parts = _parts(Path(os.path.abspath(trace)).as_posix())
    return [parts[start:] for start in range(len(parts))]


def _for(listed: list[KnownFailure], spec: str | None, info: DeviceInfo | None) -> list[KnownFailure]:
    return [each for each in listed if each.driver is None or (info and is_called(each.driver, spec, info))]


def line_for(trace: str, index: int, verdict: Verdict) -> str:
    """Returns the line that makes this result a known failure."""
    return f"{trace_name(trace)}:{index},{verdict}"


def trace_name(trace: str) -> str:
    name = str(PurePosixPath(*_parts(Path(trace).as_posix()) or _parts(Path(trace).absolute().as_posix())[-1:]))
    return f"./{name}" if name.startswith("#") else name


def _parts(trace: str) -> tuple[str, ...]:
    parts = tuple(part for part in Path(os.path.normpath(trace)).parts if part != "..")
    return parts[:-1] if parts[-1:] == (MANIFEST,) else parts


def _read(path: Path) -> Iterator[tuple[str, KnownFailure]]:
    try:
        note_input(path)
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise TracetoolError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    driver = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        place = f"{path}:{number}"
        if not line or line.startswith("#"):
            continue
        if heading := _HEADING.fullmatch(line):
            driver = None if heading["driver"] == "*" else heading["driver"]
            VersionRange.parse(driver or "")
        elif not (found := _ENTRY.fullmatch(line)):
            raise TracetoolError(
                f"{place}: write `TRACE,VERDICT`, `TRACE:DISPATCH,VERDICT`, `TRACE,KIND at PLACE` or `[DRIVER]`"
            )
        elif (word := found["word"].lower()) not in (*_WORDS, *FINDING_KINDS):
            raise TracetoolError(f"{place}: {found['word']} is none of {', '.join(_WORDS)}, and no kind of finding")
        elif found["at"] and word in _WORDS:
            raise TracetoolError(f"{place}: only a kind of finding is followed by `at`")
        else:
            index = int(found["index"]) if found["index"] else None
            yield found["trace"].strip(), KnownFailure(place, driver, index, word, found["at"] or "")
