"""The scalars of a push-constant block or a uniform block, by name."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.spirv import types
from tracetool.spirv.module import Module
from tracetool.spirv.reflect import DESCRIPTOR_STORAGE, binding_of
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.usage import storage_of, usage_of

MAX_FIELDS = 1024
"""A block's later scalars are not listed."""

_MAX_DEPTH = 32


class Field(NamedTuple):
    name: str
    """As in `strides[2]` or `size.x`. Without debug names it is `byte 12`."""
    offset: int
    type: ElementType
    is_address: bool = False


@lru_cache(maxsize=256)
def block_fields(
    module: Module, entry: str, specialization: tuple[tuple[int, int], ...], slot: tuple[int, int] | None = None
) -> tuple[Field, ...]:
    """The fields of the block at this set and binding, or of the push constants."""
    specialized = Specialized.without_device(module, dict(specialization))
    for id in usage_of(module, module.entry_point(entry).function).variables:
        storage = storage_of(module.definition(id))
        if (storage in DESCRIPTOR_STORAGE and binding_of(module, id) == slot) if slot else storage == "PushConstant":
            block = specialized.variable_type(id)
            while isinstance(block, types.Array | types.RuntimeArray):
                block = block.item
            visited = islice(_visit(module, block, "", 0, 0), 8 * MAX_FIELDS) if block else iter(())
            return tuple(islice(filter(None, visited), MAX_FIELDS))
    return ()


def _visit(module: Module, type: types.Type, name: str | None, offset: int, depth: int) -> Iterator[Field | None]:
    """None for each type that is no scalar, so that the caller can bound the work. A `name` of None is unknown."""
    if isinstance(type, types.Scalar):
        yield Field(name or f"byte {offset}", offset, type.element)
    elif isinstance(type, types.Pointer):
        yield Field(name or f"byte {offset}", offset, ELEMENT_TYPES["u64"], is_address=True)
    else:
        yield None
    if depth > _MAX_DEPTH:
        return
    if isinstance(type, types.Struct):
        for number, member in enumerate(type.members):
            own, inner = module.name(type.id, number), None
            if own and name is not None:
                inner = f"{name}.{own}" if name else own
            elif len(type.members) == 1:  # Compilers wrap a block in a struct of their own.
                inner = name
            yield from _visit(module, member.type, inner, offset + member.offset, depth + 1)
    elif isinstance(type, types.Sequential):
        is_short = isinstance(type, types.Vector) and type.length <= 4
        for number in range(type.length):
            inner = (f"{name}.{'xyzw'[number]}" if is_short else f"{name}[{number}]") if name else None
            yield from _visit(module, type.item, inner, offset + number * type.stride, depth + 1)
