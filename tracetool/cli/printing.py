"""All output goes through here, so that text from a trace or a driver cannot control the terminal."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from tracetool.text import byte_size as byte_size
from tracetool.text import plural as plural
from tracetool.text import printable as printable

_PROGRESS_AFTER_SECONDS = 0.5


def say(line: str = "", colour: str | None = None) -> None:
    click.echo(click.style(printable(line), fg=colour, bold=True) if colour else printable(line))


def warn(line: str) -> None:
    click.echo(printable(line), err=True)


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """The first row is the heading."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    lines = [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def print_json(document: object) -> None:
    """Dataclasses become objects."""
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(document), allow_nan=False))


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step. The bar shows on a terminal, once the work turns out to be long."""
    show_at = time.monotonic() + _PROGRESS_AFTER_SECONDS if sys.stderr.isatty() else float("inf")
    done = 0
    bar = None
    with ExitStack() as stack:

        def advance() -> None:
            nonlocal done, bar
            done += 1
            if bar is None and time.monotonic() >= show_at:
                from rich.console import Console
                from rich.progress import MofNCompleteColumn, Progress

                columns = (*Progress.get_default_columns(), MofNCompleteColumn())
                console = Console(stderr=True)
                bar = stack.enter_context(Progress(*columns, console=console, transient=True, redirect_stdout=False))
                bar.add_task(label, total=total)
            if bar:
                bar.update(bar.task_ids[0], completed=done)

        yield advance
