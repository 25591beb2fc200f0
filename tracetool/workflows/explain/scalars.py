"""The scalars of a value, one by one. A path holds the indexes that lead to one; a matrix counts row by row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.reference import Array
from tracetool.spirv import types
from tracetool.verdict.results import Number
from tracetool.verdict.views import as_numbers

Path = tuple[int, ...]


def leaves(type: types.Type, path: Path = ()) -> Iterator[tuple[Path, types.Type]]:
    """The parts that have no parts of their own, in order. A cooperative matrix is one."""
    if isinstance(type, types.Struct):
        for index, member in enumerate(type.members):
            yield from leaves(member.type, (*path, index))
    elif isinstance(type, types.Sequential):
        for index in range(type.length):
            yield from leaves(type.item, (*path, index))
    else:
        yield path, type


def scalar_paths(type: types.Type) -> Iterator[Path]:
    for path, leaf in leaves(type):
        if isinstance(leaf, types.CooperativeMatrix):
            yield from ((*path, element) for element in range(leaf.rows * leaf.columns))
        else:
            yield path


def leaf_at(type: types.Type, path: Path) -> tuple[types.Type, Path]:
    """The part that a path leads to, and what is left of the path at a matrix."""
    for depth, index in enumerate(path):
        if isinstance(type, types.Struct):
            type = type.members[index].type
        elif isinstance(type, types.Sequential):
            type = type.item
        else:
            return type, path[depth:]
    return type, ()


def part_of(value: Any, path: Path) -> Any:
    """The reference's `Value` on that path."""
    for index in path:
        if not isinstance(value, tuple):
            break
        value = value[index]
    return value


def element_of(leaf: types.Type) -> ElementType | None:
    """A Boolean counts as a byte."""
    if isinstance(leaf, types.Bool):
        return ELEMENT_TYPES["u8"]
    item = leaf.item if isinstance(leaf, types.CooperativeMatrix) else leaf
    return item.element if isinstance(item, types.Scalar) else None


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def number(bits: Any, element: ElementType) -> Number:
    found: int | float = as_numbers(np.array([bits], element.raw_dtype), element).item()
    return found if np.isfinite(found) else str(found)


def part_name(type: types.Type, path: Path) -> str:
    leaf, rest = leaf_at(type, path)
    words = [f"component {'.'.join(map(str, outer))}"] if (outer := path[: len(path) - len(rest)]) else []
    if rest and isinstance(leaf, types.CooperativeMatrix):
        words.append(f"row {rest[0] // leaf.columns}, column {rest[0] % leaf.columns}")
    return ", ".join(words)


def byte_of(type: types.Type, path: Path) -> int:
    """Where a scalar lies if all lie side by side."""
    passed = 0
    for own, leaf in leaves(type):
        if own == path[: len(own)]:
            return passed + (path[-1] * leaf.item.size if isinstance(leaf, types.CooperativeMatrix) else 0)
        passed += leaf.size
    return 0


def scalar_at(type: types.Type, byte: int) -> tuple[Path, int]:
    """The reverse of `byte_of`, with the byte in that scalar."""
    for path, leaf in leaves(type):
        if byte < leaf.size and isinstance(leaf, types.CooperativeMatrix):
            return (*path, byte // leaf.item.size), byte % leaf.item.size
        if byte < leaf.size:
            return path, byte
        byte -= leaf.size
    return (), 0
