"""The file of known failures: lines of `TRACE[:DISPATCH],VERDICT`, under headings that name drivers."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tracetool.devices.base import DeviceInfo
from tracetool.devices.versions import VersionRange, is_called
from tracetool.errors import TracetoolError
from tracetool.output import note_input
from tracetool.trace.bundle import MANIFEST
from tracetool.verdict.results import EXIT_CODES, Verdict, is_failure

_WORDS = (*(verdict for verdict, code in EXIT_CODES.items() if code), "fail", "flaky")
_ENTRY = re.compile(r"(?P<trace>.+?)(?::(?P<index>[0-9]{1,18}))?\s*,\s*(?P<word>\w+)\s*(?:#[^\n]*)?")
_HEADING = re.compile(r"\[\s*(?P<driver>[^\]]*[^\]\s])\s*\]\s*(?:#.*)?")


@dataclass(frozen=True)
class KnownFailure:
    place: str
    """The file and line."""
    driver: str | None
    index: int | None
    word: str

    def allows(self, verdict: Verdict) -> bool:
        if self.word == "flaky":
            # A crash that does not come again is `inconclusive`.
            return verdict != "unsupported"
        return is_failure(verdict) if self.word == "fail" else verdict == self.word


class KnownFailures:
    def __init__(self, *paths: Path) -> None:
        self._entries: dict[tuple[str, ...], list[KnownFailure]] = defaultdict(list)
        for path in paths:
            for trace, entry in _read(path):
                self._entries[_parts(trace)].append(entry)

    def entries(self, trace: str, spec: str | None, info: DeviceInfo) -> list[KnownFailure]:
        """Returns this device's entries for the longest listed end of the trace's path."""
        parts = _parts(Path(os.path.abspath(trace)).as_posix())
        for start in range(len(parts)):
            listed = self._entries.get(parts[start:], [])
            if found := [each for each in listed if each.driver is None or is_called(each.driver, spec, info)]:
                return found
        return []


def line_for(trace: str, index: int, verdict: Verdict) -> str:
    """Returns the line that makes this result a known failure."""
    name = PurePosixPath(*_parts(Path(trace).as_posix()) or _parts(Path(trace).absolute().as_posix())[-1:])
    line = f"{name}:{index},{verdict}"
    return f"./{line}" if line.startswith("#") else line


def _parts(trace: str) -> tuple[str, ...]:
    parts = tuple(part for part in PurePosixPath(os.path.normpath(trace)).parts if part != "..")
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
            raise TracetoolError(f"{place}: write `TRACE,VERDICT`, `TRACE:DISPATCH,VERDICT` or `[DRIVER]`")
        elif (word := found["word"].lower()) not in _WORDS:
            raise TracetoolError(f"{place}: {found['word']} is none of {', '.join(_WORDS)}")
        else:
            yield (
                found["trace"].strip(),
                KnownFailure(place, driver, int(found["index"]) if found["index"] else None, word),
            )
