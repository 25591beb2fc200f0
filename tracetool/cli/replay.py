from pathlib import Path

import click

from tracetool.cli import options
from tracetool.cli.printing import progress_bar


@click.command("replay")
@click.argument("paths", metavar="TRACE...", nargs=-1, required=True, type=options.PATH)
@options.device_option
@options.dispatches_option
@click.option("--exact", is_flag=True, help="Count any difference in bits as a mismatch.")
@options.native_option
@options.timeout_option
@options.json_option
def command(
    paths: tuple[Path, ...],
    device: str | None,
    dispatches: list[slice] | None,
    exact: bool,
    native: bool,
    timeout: float,
    as_json: bool,
) -> None:
    """Run traces on a device, and compare the outputs.

    \b
    Example:
      tracetool replay bug.zip --device lavapipe --dispatches 10-20
    """
    from tracetool.devices.select import open_device

    # First, so that the driver starts while the rest loads.
    with open_device(device) as opened:
        from tracetool.cli.results import finish
        from tracetool.devices.base import RunOptions
        from tracetool.trace.reader import open_trace
        from tracetool.verdict.compare import CompareOptions
        from tracetool.verdict.results import DispatchResult, Result
        from tracetool.workflows.replay import replay
        from tracetool.workflows.selection import select

        traces = [open_trace(path) for path in paths]
        run, comparison = RunOptions(timeout, native), CompareOptions(exact=exact)
        results: list[DispatchResult] = []
        with progress_bar("Replaying", sum(len(select(trace, dispatches)) for trace in traces)) as advance:
            for trace in traces:
                result = replay(trace, opened, dispatches=dispatches, run=run, comparison=comparison, progress=advance)
                results += result.dispatches
    finish(Result(tuple(results)), as_json)
