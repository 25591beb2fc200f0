"""From a failing trace to the three files of a bug report."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from tracetool.devices.base import Device
from tracetool.errors import TracetoolError
from tracetool.output import check_target, staged_output
from tracetool.trace.model import Trace
from tracetool.trace.writer import TraceWriter, write_trace
from tracetool.workflows.minimize import MinimizeOptions, find_and_minimize
from tracetool.workflows.minimize.status import Status, quiet
from tracetool.workflows.privacy import public_dispatch
from tracetool.workflows.report import narrative, pages
from tracetool.workflows.selection import Selection

FILES = ("report.md", "report.html", "trace.zip")

_SURVEY_SHARE = 0.15


@dataclass(frozen=True)
class Report:
    output: str
    verdict: str
    blame: str
    evidence: str
    index: int | None
    """Of the dispatch that is reported. None if nothing fails."""
    size: int | None
    """Of trace.zip. None if nothing fails and the whole trace is too large to attach."""
    attachment: str
    original_data: bool
    data: tuple[str, ...]
    notes: tuple[str, ...] = ()
    interrupted: bool = False


def report(
    trace: Trace,
    output: str | os.PathLike[str],
    device: Device | None = None,
    *,
    dispatches: Selection | None = None,
    options: MinimizeOptions | None = None,
    force: bool = False,
    device_spec: str | None = None,
    status: Status = quiet,
) -> Report:
    """`device_spec` is how `--device` named the device, for the command that reproduces the failure."""
    options = options or MinimizeOptions()
    if not trace.dispatches:
        raise TracetoolError(f"{trace.name or 'the trace'} has no dispatch to report on")
    check_target(Path(output), force, FILES)
    device = device if device and device.info.kind != "reference" else None
    found, minimized = find_and_minimize(trace, device, dispatches, options, status, _SURVEY_SHARE)
    status("Writing the report", "")
    with staged_output(Path(output), force, FILES) as folder:
        folder.mkdir()
        attached = folder / "trace.zip"
        if minimized:
            write_trace(minimized.trace, attached)
            size: int | None = attached.stat().st_size
            story = narrative.story_of_failure(trace, found, minimized, device, size or 0)
            story = replace(story, command=narrative.reproducing_command(minimized.failure, device_spec, options.run))
        else:
            size = _write_if_it_fits(trace, list(found.results), attached)
            story = narrative.story_without_failure(trace, found, device, size)
        (folder / "report.md").write_text(pages.markdown(story), "utf-8")
        (folder / "report.html").write_text(pages.html(story), "utf-8")
    return Report(
        *(str(output), story.verdict, story.blame, story.evidence),
        index=minimized.failure.index if minimized else None,
        size=size,
        attachment=story.attachment,
        original_data=minimized.leftovers.original_data if minimized else size is not None,
        data=story.data,
        notes=minimized.notes if minimized else (),
        interrupted=bool(minimized and minimized.interrupted),
    )


def _write_if_it_fits(trace: Trace, indices: list[int], path: Path) -> int | None:
    with TraceWriter(path) as writer:
        for index in indices:
            writer.add(public_dispatch(trace.dispatches[index]))
            if writer.stored_size > narrative.TRACKER_LIMIT:
                writer.discard()
                return None
    return path.stat().st_size
