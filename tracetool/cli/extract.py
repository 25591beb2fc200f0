from pathlib import Path

import click

from tracetool.cli import options
from tracetool.cli.printing import byte_size, print_json, say

_INDEX = click.IntRange(min=0)


@click.command("extract")
@click.argument("path", metavar="TRACE", type=options.PATH)
@click.option("--dispatch", "index", type=_INDEX, required=True, metavar="N")
@click.option("--binding", type=_INDEX, metavar="B")
@click.option("--set", type=_INDEX, default=0, metavar="S")
@click.option("--element", type=_INDEX, default=0, metavar="E", help="The index in an array of descriptors.")
@click.option("--memory", type=_INDEX, metavar="M", help="A whole memory, such as one that only an address reaches.")
@click.option("--before", is_flag=True, help="As it was before the dispatch, not after.")
@click.option("-o", "--output", type=options.PATH, required=True, help="A .npy file, or a .bin file of raw bytes.")
@options.force_option
@options.json_option
def command(
    path: Path,
    index: int,
    binding: int | None,
    set: int,
    element: int,
    memory: int | None,
    before: bool,
    output: Path,
    force: bool,
    as_json: bool,
) -> None:
    """Write one of a dispatch's buffers to a file.

    \b
    Example:
      tracetool extract bug.zip --dispatch 3 --binding 2 -o d.npy
    """
    from tracetool.trace.reader import open_trace
    from tracetool.workflows.extract import extract_buffer, whole_memory
    from tracetool.workflows.selection import select

    if (binding is None) == (memory is None):
        raise click.UsageError("give either --binding or --memory")
    trace = open_trace(path)
    dispatch = trace.dispatches[select(trace, [index])[0]]
    buffer = whole_memory(dispatch, memory or 0) if binding is None else dispatch.buffer(binding, set, element)
    extracted = extract_buffer(dispatch, buffer, output, before=before, force=force)
    if as_json:
        print_json(extracted)
    else:
        say(f"Wrote {byte_size(extracted.size)} of {extracted.type} to {output}")
