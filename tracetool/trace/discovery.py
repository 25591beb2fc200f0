"""Finds the traces below a folder."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tracetool.errors import TraceError
from tracetool.trace.bundle import MANIFEST

_HIDDEN_OR_UNFINISHED = re.compile(r"\..*|.*\.partial-[0-9a-f]{8}")


def find_traces(paths: Iterable[Path]) -> list[Path]:
    """A folder that is no trace itself stands for the traces below it, in order of their names."""
    found = []
    for path in paths:
        if not path.exists():
            raise TraceError(f"{path}: there is no such file or folder")
        below = list(_below(path, set())) if path.is_dir() else [path]
        if not below:
            raise TraceError(f"{path}: the folder has no file {MANIFEST}, and there is no trace below it")
        found += below
    return found


def is_trace_zip(path: Path) -> bool:
    """A damaged zip counts, so that a trace that was cut short is reported rather than passed over."""
    if path.suffix.lower() != ".zip":
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.replace("\\", "/").rpartition("/")[2] == MANIFEST for name in archive.namelist())
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):
        return True


def _below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if os.path.lexists(folder / MANIFEST):
        yield folder
        return
    for entry in sorted(folder.iterdir()):
        if _HIDDEN_OR_UNFINISHED.fullmatch(entry.name):
            continue
        if entry.is_dir():
            yield from _below(entry, seen)
        elif (entry.is_file() or not entry.exists()) and is_trace_zip(entry):
            yield entry
