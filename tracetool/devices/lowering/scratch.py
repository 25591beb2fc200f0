"""Shared memory that a pass adds to a kernel."""

from tracetool.devices.lowering.rewriter import Rewriter
from tracetool.spirv import types
from tracetool.spirv.usage import storage_of


def spare_words(code: Rewriter) -> int:
    """How much of the device's shared memory the kernel and the earlier passes leave free."""
    held = _shared_variables(code)
    sizes = [types.align(type.size, 16) for type in held.values()]
    return (code.target.shared_limit - (max(sizes) if _are_blocks(code, held) else sum(sizes))) // 4


def shared_words(code: Rewriter, count: int) -> tuple[int, ...]:
    """Declares an array of u32, and gives the start of an access chain to its items."""
    held = _shared_variables(code)
    if not _are_blocks(code, held):
        return (code.variable("Workgroup", code.array_type(code.u32, count)),)
    # Blocks all start at the same address, and where one variable is a block all must be.
    offset = types.align(max(type.size for type in held.values()), 4)
    variable = code.variable("Workgroup", code.block_type(code.array_type(code.u32, count, stride=4), offset))
    for each in (variable, *held):
        code.decorate(each, "Aliased")
    return variable, code.constant(0)


def _shared_variables(code: Rewriter) -> dict[int, types.Type]:
    shared = (each.id for each in code.source.declared("OpVariable") if storage_of(each) == "Workgroup")
    return {id: type for id in shared if (type := code.values.variable_type(id))}


def _are_blocks(code: Rewriter, held: dict[int, types.Type]) -> bool:
    return any("Block" in code.source.decorations(type.id) for type in held.values())
