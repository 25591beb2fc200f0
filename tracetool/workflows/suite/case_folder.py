"""A folder with one trace for each case that the suite or the fuzzer keeps."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from tracetool import output
from tracetool.errors import TracetoolError
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.target import TRACE_FILES, is_written_trace
from tracetool.trace.writer import write_trace
from tracetool.workflows.suite import FAMILIES

_CASE_NAMES = [f"{family}.*" for family in FAMILIES]
_CASE_NAMES += [f"{kind}-{'[0-9a-f]' * 8}" for kind in ("matrices", "tensor", "network")]
_OUR_FILES = [f"{name}/{file}" for name in _CASE_NAMES for file in TRACE_FILES]
"""Only cases are replaced, which can be made again. A folder of captures is not."""


class CaseFolder:
    """Writes each trace as soon as it is kept, so a run that is interrupted loses none.

    Without a `path`, the folder is made when it is first needed, under the first free name like `default`.
    """

    def __init__(self, path: str | os.PathLike[str] | None, force: bool = False, default: str = "failures") -> None:
        self.path = None if path is None else Path(path)
        self._default = default
        self.count = 0
        if self.path is None:
            return
        if self.path.suffix.lower() == ".zip":
            raise TracetoolError(f"{self.path} would hold one trace for each case, so it must be a folder")
        output.check_target(self.path, force, _OUR_FILES, _holds_only_our_traces)
        # An earlier run's failures must not pass for this one's.
        for old in list(self.path.iterdir()) if self.path.is_dir() else [self.path]:
            output.remove(old)
        self.path.mkdir(parents=True, exist_ok=True)

    def keep(self, name: str, dispatch: Dispatch, description: str) -> str:
        self.path = self.path or _new_folder(self._default)
        write_trace(Trace((dispatch,), description), self.path / name)
        self.count += 1
        return str(self.path / name)


def _holds_only_our_traces(folder: Path) -> bool:
    return folder.is_dir() and all(map(is_written_trace, folder.iterdir()))


def _new_folder(name: str) -> Path:
    for number in count(1):
        path = Path(name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
