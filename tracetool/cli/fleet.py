"""The option that moves a command's work to a Dask cluster."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from tracetool.cli.printing import warn

if TYPE_CHECKING:
    from tracetool.workflows.fleet.client import Fleet

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler, such as tcp://lab:8786."
)


def open_fleet(address: str, device: str | None) -> "closing[Fleet]":
    import logging

    from tracetool.workflows.fleet.client import Fleet

    fleet = Fleet(address, device, warn)
    # Dask logs tracebacks when it loses its scheduler, which the results tell in a line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    return closing(fleet)
