"""Fills in the inputs that a hand-written trace leaves to its earlier dispatches."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.trace.data import InMemory
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch, Memory, Outputs, Trace, Upstream

if TYPE_CHECKING:
    from tracetool.reference import Evaluation


class _Write(NamedTuple):
    """Bytes of an allocation that a dispatch may write."""

    dispatch: int
    memory: int
    start: int
    end: int


def resolved(
    trace: Trace, device: Device | None = None, run: RunOptions | None = None, dispatches: Iterable[int] | None = None
) -> Trace:
    """The trace without placeholders: each chained memory holds what earlier dispatches write there on the device.

    Without a device, the reference runs them. A dispatch whose producer does not finish becomes `unsupported`. If
    `dispatches` are given, only their producers run, and the other chained dispatches become `unsupported`.
    """
    if not trace.has_placeholders:
        return trace
    if device is None:
        from tracetool.devices.reference import ReferenceDevice

        device = ReferenceDevice()
    return resolve(trace, lambda dispatch: device.run(dispatch, run), dispatches)[0]


def resolve(
    trace: Trace, run: Callable[[Dispatch], Execution], wanted: Iterable[int] | None = None
) -> tuple[Trace, dict[int, Outputs]]:
    """The resolved trace, and the outputs of the producers that were run for it, by their index."""
    dispatches = list(trace.dispatches)
    sources = _sources(dispatches)
    needed = set(range(len(dispatches)) if wanted is None else wanted)
    producers: set[int] = set()
    for index in reversed(range(len(dispatches))):
        if index in needed or index in producers:
            producers.update(write.dispatch for writes in sources[index].values() for write in writes)

    outputs: dict[int, Outputs] = {}
    failures: dict[int, str] = {}
    for index, dispatch in enumerate(dispatches):
        missing = [each.dispatch for writes in sources[index].values() for each in writes]
        missing = [each for each in missing if each not in outputs]
        if missing:
            failures[index] = failures.get(
                missing[0], f"it reads the output of dispatch {missing[0]}, which was not run"
            )
            dispatches[index] = replace(dispatch, unsupported=failures[index])
            continue
        if filled := {n: _filled(dispatch.memories[n], writes, outputs) for n, writes in sources[index].items()}:
            upstream = Upstream(partial(_refilled, trace, index))
            dispatches[index] = dispatch = replace(dispatch.with_memories(filled), upstream=upstream)
        if index in producers:
            execution = run(dispatch)
            if problem := _problem(dispatch, execution):
                failures[index] = f"it needs the output of dispatch {index}, {problem}"
            else:
                outputs[index] = execution.outputs
    return replace(trace, dispatches=tuple(dispatches)), outputs


def _refilled(trace: Trace, index: int, run: Callable[[Dispatch], Execution]) -> Dispatch:
    return resolve(trace, run, [index])[0].dispatches[index]


def _problem(dispatch: Dispatch, execution: Execution) -> str:
    """Why a producer's outputs cannot be passed on."""
    if execution.status != "ok":
        return f"whose result is `{execution.status}`: {execution.reason}"
    reason = why_not_carried(dispatch, execution, DEFAULT_TIMEOUT)
    return reason and f"which is withheld: {reason}"


def why_not_carried(
    dispatch: Dispatch, execution: Execution, timeout: float, evaluation: "Evaluation | None" = None
) -> str:
    """Bytes from outside one dispatch's memory would show in the results of the next, whose own accesses are sound."""
    if execution.executed == "reference":
        return ""
    from tracetool.verdict.containment import why_withheld

    return why_withheld(dispatch, execution, timeout, evaluation)


def _sources(dispatches: list[Dispatch]) -> list[dict[int, list[_Write]]]:
    """For each dispatch and each of its chained memories, the writes that reach it, oldest first."""
    live: dict[int | None, list[_Write]] = defaultdict(list)
    sources = []
    for index, dispatch in enumerate(dispatches):
        found = {}
        for number, memory in enumerate(dispatch.memories):
            if memory.chained:
                start, end = memory.allocation_offset, memory.allocation_offset + memory.size
                found[number] = [each for each in live[memory.allocation] if each.start < end and start < each.end]
        sources.append(found)
        # A dispatch that cannot be read or run may write anything that it is given.
        for number in dispatch.written if dispatch.reflection else range(len(dispatch.memories)):
            memory = dispatch.memories[number]
            if memory.allocation is not None:
                start, end = memory.allocation_offset, memory.allocation_offset + memory.size
                kept = [each for each in live[memory.allocation] if each.start < start or end < each.end]
                live[memory.allocation] = [*kept, _Write(index, number, start, end)]
    return sources


def _filled(memory: Memory, writes: list[_Write], outputs: dict[int, Outputs]) -> Memory:
    content, base = memory.before.copy(), memory.allocation_offset
    for write in writes:
        start, end = max(write.start, base), min(write.end, base + memory.size)
        written = outputs[write.dispatch][write.memory].read()
        content[start - base : end - base] = written[start - write.start : end - write.start]
    return replace(memory, before=InMemory(content), chained=False)
