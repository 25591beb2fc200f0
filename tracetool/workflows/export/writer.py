"""Writes the folder of a reproducer."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.output import staged_output
from tracetool.trace.address_table import translated, why_translated
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Trace
from tracetool.workflows.export import amber, c_program
from tracetool.workflows.export.expectations import ExportedDispatch, with_expectations
from tracetool.workflows.selection import Progress, Selection, select
from tracetool.workflows.standalone import standalone


@dataclass(frozen=True)
class Exported:
    output: str
    format: str
    dispatches: tuple[int, ...]
    size: int
    command: str
    """Runs it, in its folder."""
    notes: tuple[str, ...]
    data: tuple[str, ...] = (
        "Original data is left: all inputs, outputs, constants and device addresses of these dispatches.",
        "So is the shaders' code, with line numbers and the names of their files, but no other name, label or source.",
    )


def export(
    trace: Trace,
    output: str | os.PathLike[str],
    *,
    format: Literal["c", "amber"] = "c",
    dispatches: Selection | None = None,
    force: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress | None = None,
) -> Exported:
    """Uses no device. `timeout` is for each run of the reference, which gives the bounds."""
    indices = select(trace, dispatches)
    notes: list[str] = []
    if not indices:
        raise TracetoolError(f"{trace.name or 'the trace'} has no dispatch to export")
    trace = standalone(trace, indices, timeout)

    def exported() -> Iterator[ExportedDispatch]:
        for index in indices:
            dispatch = with_expectations(index, trace.dispatches[index], timeout)
            if format == "c" and (reason := why_translated(dispatch.dispatch)):
                table = translated(dispatch.dispatch)
                assert table.kernel
                note = f"its shader is rewritten to translate device addresses, because {reason}"
                dispatch = replace(dispatch, dispatch=table, kernel=table.kernel, notes=(*dispatch.notes, note))
            notes.extend(f"dispatch {index}: {note}" for note in dispatch.notes)
            yield dispatch
            if progress:
                progress()

    with staged_output(Path(output), force, (*c_program.FILES, *amber.FILES), derived=["reproduce"]) as folder:
        folder.mkdir()
        if format == "amber":
            amber.write_amber_scripts(exported(), folder, is_single=len(indices) == 1)
        else:
            c_program.write_c_program(exported(), folder)
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    scripts = "reproduce.amber" if len(indices) == 1 else "reproduce-*.amber"
    command = "make && ./reproduce" if format == "c" else f"amber -v 1.3 {scripts}"
    return Exported(str(output), format, tuple(indices), size, command, tuple(notes))
