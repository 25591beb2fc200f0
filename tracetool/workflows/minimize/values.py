"""Replaces a dispatch's data with zeros, ones or random numbers, so that it reveals nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.trace.data import Bytes
from tracetool.trace.model import Dispatch
from tracetool.workflows.minimize.memories import pointer_bytes, with_contents
from tracetool.workflows.minimize.search import Search

Recipe = Callable[[ElementType, int, Generator], NDArray[Any]]

_HALF = ELEMENT_TYPES["f16"]
_SMALLEST_PIECE = 4
_SIZE_CAPS = (32, 128, 512)
_LEAST_FLOAT = 1 << 23
"""The bits of the smallest normal f32."""


def _whole_numbers(type: ElementType, count: int, random: Generator) -> NDArray[Any]:
    return random.integers(0 if type.kind == "unsigned" else -3, 4, count, np.int8).astype(type.dtype)


def _packed_whole_numbers(type: ElementType, count: int, random: Generator) -> NDArray[Any]:
    """Words often hold packed halves, or quantized weights with a half as their scale."""
    if type.kind == "float":
        return _whole_numbers(type, count, random)
    return _whole_numbers(_HALF, -(-count * type.size // 2), random)


def _noise(type: ElementType, count: int, random: Generator) -> NDArray[Any]:
    """Random floats, for faults that need rounding, or every bit, to show."""
    if type.kind != "float":
        type, count = _HALF, -(-count * type.size // 2)
    return (random.standard_normal(count, np.float32) / 4).astype(type.dtype)


_RECIPES: Sequence[Recipe] = (
    lambda type, count, _: np.zeros(count, type.dtype),
    lambda type, count, _: np.ones(count, type.dtype),
    _whole_numbers,
    _packed_whole_numbers,
    _noise,
)


def replace_values(search: Search) -> None:
    """All memories at once if that works, and then each by itself, with the simplest recipe that keeps the failure."""
    filled = [index for index, memory in enumerate(search.dispatch.memories) if memory.before.read().any()]
    used = next((rank for rank, recipe in enumerate(_RECIPES) if _try_recipe(search, filled, recipe)), len(_RECIPES))
    for index in filled if len(filled) > 1 else ():
        any(_try_recipe(search, [index], recipe) for recipe in _RECIPES[:used])


def zero_pieces(search: Search) -> None:
    """Zeroes all but the few values that the failure needs, in what could not be replaced. Pieces halve each round."""
    pieces = [(index, 0, memory.size) for index, memory in enumerate(search.dispatch.memories)]
    pieces = [piece for piece in pieces if piece[0] not in search.best.invented]
    pointers = pointer_bytes(search.dispatch)
    for index, start, end in pieces:  # The list grows meanwhile.
        content = search.dispatch.memories[index].before.copy()
        free = ~pointers[index][start:end]
        if not content[start:end][free].any():
            continue
        content[start:end][free] = 0
        if not search.attempt(with_contents(search.dispatch, {index: content})) and end - start > _SMALLEST_PIECE:
            middle = start + -(-(end - start) // (2 * _SMALLEST_PIECE)) * _SMALLEST_PIECE
            pieces += [(index, start, middle), (index, middle, end)]


def shrink_sizes(search: Search) -> None:
    """Caps the push constants that look like sizes and strides, so that loops are short in every later step."""
    dispatch = search.dispatch
    if len(dispatch.push_constants) % 4 or any(each.address for each in dispatch.memories):
        return
    words = np.frombuffer(dispatch.push_constants, np.uint32)
    for cap in _SIZE_CAPS:
        is_large = (words > cap) & (words < _LEAST_FLOAT)
        capped = np.where(is_large, np.uint32(cap), words).tobytes()
        if not is_large.any() or search.attempt(replace(dispatch, push_constants=capped)):
            return


def simplify_state(search: Search) -> None:
    """Drops robust access and push constants, which a reader would have to rule out as causes."""
    kernel = search.dispatch.kernel
    if kernel and kernel.robust:
        search.attempt(replace(search.dispatch, kernel=replace(kernel, robust=frozenset())))
    if any(search.dispatch.push_constants) and not any(each.address for each in search.dispatch.memories):
        search.attempt(replace(search.dispatch, push_constants=bytes(len(search.dispatch.push_constants))))


def _try_recipe(search: Search, indices: list[int], recipe: Recipe) -> bool:
    if not indices:
        return True
    dispatch, footprint = search.dispatch, search.best.footprint
    pointers = pointer_bytes(dispatch)
    contents = {}
    for index in indices:
        content = _invent(dispatch, index, recipe)
        if footprint:
            content *= footprint.read[index]
        contents[index] = np.where(pointers[index], dispatch.memories[index].before.read(), content)
    return search.attempt(with_contents(dispatch, contents), invented=search.best.invented.union(indices))


def _invent(dispatch: Dispatch, index: int, recipe: Recipe) -> Bytes:
    size, random = dispatch.memories[index].size, np.random.default_rng(index)
    parts = [(each.offset, each.size, dispatch.type_of(each)) for each in dispatch.buffers if each.memory == index]
    addressed = dispatch.reflection and dispatch.reflection.addressed_type
    content = np.zeros(size, np.uint8)
    parts.sort(key=lambda part: part[2].kind == "float")  # Where ranges overlap, the floats then stay finite.
    for start, length, type in parts or [(0, size, addressed or _HALF)]:
        count = length // type.size
        content[start : start + count * type.size] = recipe(type, count, random).view(np.uint8)[: count * type.size]
    return content
