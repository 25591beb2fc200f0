"""Recognizes loops that wait for other invocations. Neither the reference nor a lowered shader lets those go on."""

from collections.abc import Set
from functools import lru_cache

from tracetool.errors import SpirvError
from tracetool.spirv import grammar
from tracetool.spirv.loops import Loop, loops_of
from tracetool.spirv.module import VARIABLES, Module
from tracetool.trace.model import Dispatch

WAITS = "it may be waiting for another invocation, which cannot go on meanwhile in lockstep"


def are_constant(dispatch: Dispatch, bindings: Set[tuple[int, int]]) -> bool:
    memories = {each.memory for each in dispatch.buffers if (each.set, each.binding) in bindings}
    return not memories or memories.isdisjoint(dispatch.written)


def is_waiting(dispatch: Dispatch, loop: Loop) -> bool:
    """Whether it may be up to memory that the dispatch writes, or to an atomic operation, to end the loop."""
    assert dispatch.kernel
    control = loop.control
    if control and are_constant(dispatch, control.bindings):
        return False
    return bool(control and not control.state) or _communicates(dispatch.kernel.shader.module)


@lru_cache(maxsize=64)
def _communicates(module: Module) -> bool:
    """Without atomics or coherent memory, no invocation can count on seeing another's store before a barrier."""
    structs = module.declared("OpTypeStruct")
    members = (module.decorations(each.id, member) for each in structs for member in range(len(each.operands)))
    variables = (module.decorations(each.id) for each in module.declared(*VARIABLES))
    loads = (each.memory_access or 0 for each in module.instructions if each.op == "OpLoad")
    return (
        any(each.op.startswith("OpAtomic") for each in module.instructions)
        or any(each.keys() & {"Coherent", "Volatile"} for each in (*members, *variables))
        or any({"Volatile", "MakePointerVisible"} & {*grammar.flags_of("MemoryAccess", each)} for each in loads)
    )


def may_wait(dispatch: Dispatch) -> bool:
    try:
        loops = loops_of(dispatch.kernel.shader.module) if dispatch.kernel and dispatch.reflection else {}
        return any(is_waiting(dispatch, loop) for loop in loops.values())
    except SpirvError:
        return False
