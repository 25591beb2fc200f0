"""Checks a module's blocks against Vulkan 1.1's "Offset and Stride Assignment" rules."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from tracetool.spirv import types
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.usage import storage_of

_LAID_OUT = ("Uniform", "StorageBuffer", "PushConstant", types.PHYSICAL)


def has_standard_layout(specialized: Specialized, *, extended_uniforms: bool) -> bool:
    """False if it takes scalarBlockLayout. With `extended_uniforms`, also if it takes uniformBufferStandardLayout."""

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

    return all(
        alignment_of(block, 16 if extended_uniforms and is_uniform else 1) is not None
        for block, is_uniform in _blocks(specialized)
    )


def first_overlap(specialized: Specialized) -> str | None:
    """Describes members or items of a block that share bytes. Specialization resizes arrays, and moves nothing."""
    module = specialized.module
    pending, seen = [(block, module.name(block.id) or f"%{block.id}") for block, _ in _blocks(specialized)], set()
    while pending:
        type, name = pending.pop()
        if type in seen:
            continue
        seen.add(type)
        if isinstance(type, types.Array | types.RuntimeArray):
            if type.length != 1 and type.stride < (size := _extent(type.item)):
                return f"the items of `{name}` have {size:,} bytes, and lie {type.stride:,} apart"
            pending.append((type.item, name))
        elif isinstance(type, types.Struct):
            named = [(each, module.name(type.id, n) or f"{name}.{n}") for n, each in enumerate(type.members)]
            for (member, first), (following, second) in pairwise(sorted(named, key=lambda each: each[0].offset)):
                if (end := member.offset + _extent(member.type)) > following.offset:
                    return f"`{first}` ends at byte {end:,}, and `{second}` starts at byte {following.offset:,}"
            pending += [(member.type, own) for member, own in named]
    return None


def _extent(type: types.Type) -> int:
    """A type's size without the padding after an array's last item."""
    if isinstance(type, types.Array):
        return (type.length - 1) * type.stride + _extent(type.item)
    return type.size


def _blocks(specialized: Specialized) -> Iterator[tuple[types.Type, bool]]:
    """Each with whether it is a uniform block."""
    module = specialized.module
    for pointer in module.declared("OpTypePointer"):
        if storage_of(pointer) in _LAID_OUT:
            block = specialized.type(pointer.type_)
            while isinstance(block, types.Array | types.RuntimeArray):
                block = block.item
            decorations = module.decorations(block.id)
            if decorations.keys() & {"Block", "BufferBlock"}:
                yield block, storage_of(pointer) == "Uniform" and "Block" in decorations


def _vector_alignment(length: int, component_size: int) -> int:
    return max(component_size, 1) * (length if length <= 2 else 4)


def _is_placed_well(member: types.Member, alignment: int) -> bool:
    """A vector needs only its components' alignment, as long as it does not straddle 16 bytes without need."""
    if not isinstance(member.type, types.Vector):
        return member.offset % alignment == 0
    start, size = member.offset % 16, member.type.size
    return start % member.type.alignment == 0 and (start == 0 or start + size <= 16)
