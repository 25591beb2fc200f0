from pathlib import Path

import click

from tracetool.cli import options
from tracetool.cli.printing import progress_bar


@click.command("diff")
@click.argument("expected", type=options.PATH)
@click.argument("actual", type=options.PATH)
@click.option("--exact", is_flag=True, help="Count any difference in bits as a mismatch.")
@options.json_option
def command(expected: Path, actual: Path, exact: bool, as_json: bool) -> None:
    """Compare two recordings of the same work.

    \b
    Example:
      tracetool diff old-driver.zip new-driver.zip
    """
    import tracetool
    from tracetool.cli.results import finish

    first, second = tracetool.open_trace(expected), tracetool.open_trace(actual)
    with progress_bar("Comparing", max(len(first.dispatches), len(second.dispatches))) as advance:
        result = tracetool.diff(first, second, comparison=tracetool.CompareOptions(exact=exact), progress=advance)
    finish(result, as_json)
