"""Checks a module's blocks against Vulkan 1.1's "Offset and Stride Assignment" rules."""

from functools import cache
from itertools import pairwise

from tracetool.spirv import types
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.usage import storage_of

_LAID_OUT = ("Uniform", "StorageBuffer", "PushConstant", types.PHYSICAL)


def has_standard_layout(specialized: Specialized, *, extended_uniforms: bool) -> bool:
    """False if it takes scalarBlockLayout. With `extended_uniforms`, also if it takes uniformBufferStandardLayout."""
    module = specialized.module

    @cache
    def alignment_of(type: types.Type, least: int) -> int | None:
        """None if a rule is broken within the type. `least` is that of arrays, matrices and structs."""
        if isinstance(type, types.Vector):
            return _vector_alignment(type.length, type.item.size)
        if isinstance(type, types.Matrix) and isinstance(column := type.item, types.Vector):
            is_row_major = column.stride != column.item.size
            length, stride = (type.length, column.stride) if is_row_major else (column.length, type.stride)
            alignment = max(_vector_alignment(length, column.item.size), least)
            return None if stride % alignment else alignment
        if isinstance(type, types.Sequential):
            item = alignment_of(type.item, least)
            return None if item is None or type.stride % max(item, least) else max(item, least)
        if not isinstance(type, types.Struct):
            return type.alignment
        found = []
        for member in sorted(type.members, key=lambda member: member.offset):
            if (inner := alignment_of(member.type, least)) is None or not _is_placed_well(member, inner):
                return None
            found.append((member, inner))
        for (member, inner), (following, _) in pairwise(found):
            is_padded = isinstance(member.type, types.Struct | types.Array | types.Matrix)
            if is_padded and following.offset < types.align(member.offset + member.type.size, inner):
                return None
        return max([least, *(inner for _, inner in found)])

    for pointer in module.declared("OpTypePointer"):
        if storage_of(pointer) not in _LAID_OUT:
            continue
        block = specialized.type(pointer.type_)
        while isinstance(block, types.Array | types.RuntimeArray):
            block = block.item
        decorations = module.decorations(block.id)
        is_extended = extended_uniforms and storage_of(pointer) == "Uniform" and "Block" in decorations
        if decorations.keys() & {"Block", "BufferBlock"} and alignment_of(block, 16 if is_extended else 1) is None:
            return False
    return True


def _vector_alignment(length: int, component_size: int) -> int:
    return max(component_size, 1) * (2 if length == 2 else 4)


def _is_placed_well(member: types.Member, alignment: int) -> bool:
    """A vector needs only its components' alignment, as long as it does not straddle 16 bytes without need."""
    if not isinstance(member.type, types.Vector):
        return member.offset % alignment == 0
    start, size = member.offset % 16, member.type.size
    return start % member.type.alignment == 0 and (start == 0 or start + size <= 16)
