from pathlib import Path
from typing import Any

import click

from tracetool.cli import changes, options
from tracetool.cli.printing import progress_bar


@click.command("replay")
@click.argument("paths", metavar="TRACE...", nargs=-1, required=True, type=options.PATH)
@options.device_option
@options.dispatches_option
@click.option(
    "--against",
    type=click.Choice(["recorded", "reference"]),
    help="What to compare with.  [default: the recording where there is one, else the reference]",
)
@options.comparison_options
@options.repeat_option
@options.native_option
@click.option("--lower", is_flag=True, help="Lower even what the device can run as it is.")
@changes.change_options
@options.timeout_option
@options.json_option
def command(
    paths: tuple[Path, ...],
    device: str | None,
    dispatches: list[slice] | None,
    repeat: int,
    native: bool,
    lower: bool,
    timeout: float,
    as_json: bool,
    **others: Any,
) -> None:
    """Run traces on a device, and compare the outputs.

    \b
    Examples:
      tracetool replay bug.zip --device lavapipe
      tracetool replay bug.zip --dispatches 3 --shader fixed.comp --repeat 100
    """
    from tracetool.devices.select import open_device

    if native and lower:
        raise click.UsageError("--native and --lower exclude each other")
    # First, so that the driver starts while the rest loads.
    with open_device(device) as opened:
        from tracetool.cli.results import finish
        from tracetool.devices.base import RunOptions
        from tracetool.trace.reader import open_trace
        from tracetool.verdict.results import DispatchResult, Result
        from tracetool.workflows.changes import with_changes
        from tracetool.workflows.replay import replay
        from tracetool.workflows.selection import select

        run, comparison = RunOptions(timeout, native, lower), options.comparison_from(others)
        changed = changes.changes_from(others)
        traces = [with_changes(open_trace(path), changed, dispatches) for path in paths]
        results: list[DispatchResult] = []
        with progress_bar("Replaying", sum(len(select(trace, dispatches)) for trace in traces)) as advance:
            for trace in traces:
                results += replay(
                    trace,
                    opened,
                    dispatches=dispatches,
                    run=run,
                    comparison=comparison,
                    repeat=repeat,
                    progress=advance,
                ).dispatches
    finish(Result(tuple(results)), as_json)
