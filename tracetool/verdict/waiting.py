"""Recognizes loops that wait for other invocations. Neither the reference nor a lowered shader lets those go on."""

from collections.abc import Set

from tracetool.errors import SpirvError
from tracetool.spirv.loops import Loop, loops_of
from tracetool.trace.model import Dispatch

WAITS = "it may be waiting for another invocation, which cannot go on meanwhile in lockstep"


def are_constant(dispatch: Dispatch, bindings: Set[tuple[int, int]]) -> bool:
    memories = {each.memory for each in dispatch.buffers if (each.set, each.binding) in bindings}
    return not memories or memories.isdisjoint(dispatch.written)


def is_waiting(dispatch: Dispatch, loop: Loop) -> bool:
    """Whether only memory that the dispatch writes, or an atomic operation, can end the loop."""
    control = loop.control
    return not (control.state or are_constant(dispatch, control.bindings)) if control else loop.has_atomics


def may_wait(dispatch: Dispatch) -> bool:
    try:
        loops = loops_of(dispatch.kernel.shader.module) if dispatch.kernel and dispatch.reflection else {}
        return any(is_waiting(dispatch, loop) for loop in loops.values())
    except SpirvError:
        return False
