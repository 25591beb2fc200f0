"""The command line. Each command is `command` in the module of its name, and imports its work only when it runs."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from tracetool import system
from tracetool.cli.printing import print_json, warn
from tracetool.errors import InternalError, TracetoolError, UnsupportedError
from tracetool.frame_stack import in_one_block
from tracetool.output import protecting_inputs

COMMANDS = (
    "capture",
    "replay",
    "check",
    "explain",
    "info",
    "diff",
    "record",
    "extract",
    "devices",
    "suite",
    "fuzz",
    "bench",
    "drivers",
    "bisect",
    "compile",
    "minimize",
    "report",
    "export",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        """Exit status 1 says that a device failed a trace, so nothing else may end in it."""
        try:
            with protecting_inputs():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except KeyboardInterrupt:
            _fail(ctx, "interrupted", 130)
        except UnsupportedError as error:
            _fail(ctx, str(error), 125)
        except TracetoolError as error:
            _fail(ctx, str(error), 2)
        except OSError as error:
            _fail(ctx, f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
        except MemoryError:
            _fail(ctx, "this machine has too little memory for the job", 125)
        except Exception as error:
            if os.environ.get("TRACETOOL_DEBUG"):
                sys.excepthook(*sys.exc_info())
            ours = error if isinstance(error, InternalError) else InternalError(repr(error))
            _fail(ctx, f"{ours}; TRACETOOL_DEBUG=1 shows where", 125)


def _fail(ctx: click.Context, message: str, status: int) -> NoReturn:
    warn(f"tracetool: {message}")
    if ctx.meta.get("json"):
        print_json({"error": message})
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tracetool")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """Capture, replay and diff the cooperative-matrix dispatches of a Vulkan application.

    \b
    Example:
      tracetool capture -o bug.zip -- ./app
      tracetool replay bug.zip

    Exit status: 0 identical or match; 1 mismatch, crash or timeout; 125 unsupported or inconclusive; 2 wrong usage or
    a trace that cannot be read.
    """
    if ctx.invoked_subcommand != "capture":  # whose application keeps the user's environment
        # After NumPy's import its idle BLAS threads would spin on every core, while a driver's process starts.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=system.output_encoding(), errors="backslashreplace")
    # So that outputs in the making and child processes are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A large trace is millions of objects without cycles, which the collector would otherwise walk again and again.
    gc.set_threshold(200_000, 20, 20)
    status: list[int] = []
    atexit.register(_exit_at_once, status)  # Before the command's handlers, so that it runs after them.
    try:
        in_one_block(lambda: cli(prog_name="tracetool"))
    except SystemExit as ending:
        if isinstance(ending.code, int):
            status.append(ending.code)
        raise


def _exit_at_once(status: list[int]) -> None:
    """Spares the interpreter taking apart every module and object. Python reports output that cannot be written."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
        sys.stderr.flush()
        if status:
            os._exit(status[0])
