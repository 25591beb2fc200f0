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
    import tracetool
    from tracetool.cli.results import finish

    first, second = tracetool.open_trace(expected), tracetool.open_trace(actual)
    with progress_bar("Comparing", max(len(first.dispatches), len(second.dispatches))) as advance:
        result = tracetool.diff(first, second, comparison=options.comparison_from(comparison), progress=advance)
    finish(result, as_json)
