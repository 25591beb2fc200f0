from pathlib import Path
from typing import Any

import click

from tracetool.cli import options
from tracetool.cli.printing import progress_bar


@click.command("diff")
@click.argument("expected", type=options.PATH)
@click.argument("actual", type=options.PATH)
@options.comparison_options
@options.timeout_option
@options.json_option
def command(expected: Path, actual: Path, as_json: bool, **comparison: Any) -> None:
    """Compare two recordings of the same work.

    \b
    Example:
      tracetool diff old-driver.zip new-driver.zip
    """
    from tracetool.cli.results import finish
    from tracetool.trace.reader import open_trace
    from tracetool.workflows.diff import diff

    first, second = open_trace(expected), open_trace(actual)
    with progress_bar("Comparing", max(len(first.dispatches), len(second.dispatches))) as advance:
        result = diff(first, second, comparison=options.comparison_from(comparison), progress=advance)
    finish(result, as_json)
