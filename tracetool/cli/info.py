from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracetool.cli import options
from tracetool.cli.printing import byte_size, plural, print_json, print_table, progress_bar, say
from tracetool.text import dimensions

if TYPE_CHECKING:
    from tracetool.workflows.info import BufferInfo, DispatchInfo, KernelInfo, TraceInfo

_ARROWS = {"read": "in", "write": "out", "read-write": "in/out", "unused": "unused"}


@click.command("info")
@click.argument("path", metavar="TRACE", type=options.PATH)
@options.dispatches_option
@click.option("--dispatch", type=click.IntRange(min=0), metavar="N", help="Show this one in full.")
@click.option("--values", is_flag=True, help="Show the range of each dispatch's values, and where they go wrong.")
@options.json_option
def command(path: Path, dispatches: list[slice] | None, dispatch: int | None, values: bool, as_json: bool) -> None:
    """Show what a trace holds and needs. Uses no device.

    \b
    Examples:
      tracetool info bug.zip --values
      tracetool info bug.zip --dispatch 3
    """
    from tracetool.cli.values import print_in_full, print_values
    from tracetool.trace.reader import open_trace
    from tracetool.workflows.info import info
    from tracetool.workflows.selection import select

    if dispatch is not None and dispatches is not None:
        raise click.UsageError("--dispatch excludes --dispatches")
    trace, in_full = open_trace(path), dispatch is not None
    chosen = select(trace, dispatches if dispatch is None else [dispatch])
    with progress_bar("Reading", len(chosen)) as advance:
        found = info(trace, chosen, values=values or in_full, detail=in_full, progress=advance)
    if as_json:
        print_json(found)
        return
    _print_heading(found)
    if in_full:
        say()
        print_in_full(found.dispatches[0], found.kernels[0] if found.kernels else None)
    elif values:
        say()
        print_values(found.dispatches)
    else:
        _print_tables(found)


def _print_heading(info: "TraceInfo") -> None:
    counts = [plural(len(info.dispatches), "dispatch"), plural(len(info.kernels), "kernel")]
    if info.events:
        counts.append(plural(info.events, "event"))
    say(f"{info.trace}: {', '.join(counts)}")
    for line in (*info.description.splitlines(), *info.notes):
        say(f"  {line}")
    for recorder in info.recorded_on:
        parts = [f"Recorded on {recorder.device}"]
        if driver := f"{recorder.driver} {recorder.driver_version}".strip():
            parts.append(f"driver {driver}")
        if recorder.executed == "lowered":
            parts.append("lowered")
        say(f"  {', '.join(parts)}")
    if needs := sorted({capability for kernel in info.kernels for capability in kernel.capabilities} - {"Shader"}):
        say(f"  Needs {', '.join(needs)}")


def _print_tables(info: "TraceInfo") -> None:
    if info.kernels:
        say()
        heading = ("kernel", "shader", "dispatches", "workgroup", "subgroup", "matrices")
        print_table([heading, *(_kernel_row(number, kernel) for number, kernel in enumerate(info.kernels))])
    if info.dispatches:
        say()
        print_table([("dispatch", "name", "kernel", "groups", "buffers"), *map(_dispatch_row, info.dispatches)])


def _kernel_row(number: int, kernel: "KernelInfo") -> tuple[object, ...]:
    sizes = dimensions(kernel.workgroup_size), kernel.subgroup_size or "any"
    return number, kernel.shader, kernel.dispatches, *sizes, "; ".join(kernel.products)


@lru_cache(4096)
def _buffer_text(buffer: "BufferInfo") -> str:
    slot = f"{buffer.set}.{buffer.binding}" if buffer.set else str(buffer.binding)
    if buffer.element:
        slot += f"[{buffer.element}]"
    missing = " (not recorded)" if "write" in buffer.access and not buffer.recorded else ""
    content = buffer.texels or f"{buffer.type} {byte_size(buffer.size)}"
    return f"{slot}: {content} {_ARROWS[buffer.access]}{missing}"


def _dispatch_row(dispatch: "DispatchInfo") -> tuple[object, ...]:
    parts = list(map(_buffer_text, dispatch.buffers))
    for memory in dispatch.addressed:
        parts.append(f"memory {memory.memory}: {byte_size(memory.size)} at {memory.address}")
    if dispatch.unsupported is not None:
        parts = [f"unsupported: {dispatch.unsupported}"]
    if dispatch.failure is not None:
        parts.append(f"failed: {dispatch.failure}")
    kernel = "" if dispatch.kernel is None else dispatch.kernel
    x, y, z = dispatch.groups
    return dispatch.index, dispatch.name, kernel, f"{x}×{y}×{z}", ", ".join(parts)
