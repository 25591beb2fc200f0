"""Lists what two runs gave a dispatch differently: the shader, constants, fields, sizes and inputs."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracetool.text import dimensions
from tracetool.trace.model import Buffer, Dispatch, Kernel
from tracetool.workflows.diff.contents import Bound, differs
from tracetool.workflows.diff.outlines import texel_state
from tracetool.workflows.diff.results import Difference, Kind
from tracetool.workflows.naming import FieldValue, constants_of, push_constants_of, uniforms_of

_FIELDS = 16
"""No more than these are listed for one block."""


class Input(NamedTuple):
    """A range that both dispatches may read, and that differs."""

    name: str
    memory: int
    ours: Bound
    theirs: Bound
    buffers: tuple[Buffer, Buffer] | None = None
    """None for memory that is reached through an address."""


def state_differences(first: Dispatch, second: Dispatch, has_same_layout: bool) -> list[Difference]:
    """All but the contents of buffers."""
    assert first.kernel and second.kernel
    found = list(_kernel_differences(first.kernel, second.kernel))
    if first.push_constants != second.push_constants:
        fields = _field_differences("push-constant", "push constant", *map(push_constants_of, (first, second)))
        found += fields or _word_differences(first, second)
    for name, ours, theirs in [
        ("the workgroup count", first.groups, second.groups),
        ("the first workgroup", first.base_group, second.base_group),
    ]:
        if ours != theirs:
            found.append(Difference("groups", name, dimensions(ours), dimensions(theirs)))
    others = dict(texel_state(second))
    found += [
        Difference("bindings", name, ours, others[name])
        for name, ours in texel_state(first)
        if others.get(name, ours) != ours
    ][:_FIELDS]
    if not has_same_layout:
        found += _binding_differences(first, second) or [Difference("bindings", "the layout of the memories")]
    return found


def differing_inputs(first: Dispatch, second: Dispatch, has_same_layout: bool) -> Iterator[Input]:
    others = {(each.set, each.binding, each.element): each for each in second.buffers}
    for buffer in first.buffers:
        other = others.get((buffer.set, buffer.binding, buffer.element))
        if not other:
            continue
        size, resource = min(buffer.size, other.size), first.resource_of(buffer)
        ours = Bound(first.memories[buffer.memory].before, buffer.offset, size)
        theirs = Bound(second.memories[other.memory].before, other.offset, size)
        if resource and resource.reads and differs(ours, theirs):
            name = f"{buffer} ({resource.name})" if resource.name else str(buffer)
            yield Input(name, buffer.memory, ours, theirs, (buffer, other))
    if has_same_layout and first.reflection and first.reflection.reads_addresses:
        for index, (left, right) in enumerate(zip(first.memories, second.memories, strict=True)):
            if left.address is not None and left.before.key != right.before.key:
                bounds = Bound(left.before, 0, left.size), Bound(right.before, 0, right.size)
                yield Input(f"memory {index}", index, *bounds)


def input_differences(first: Dispatch, second: Dispatch, input: Input) -> list[Difference]:
    """A uniform block's fields; of other inputs only the name, so that none has to be read."""
    if input.buffers:
        ours, theirs = uniforms_of(first, input.buffers[0]), uniforms_of(second, input.buffers[1])
        if fields := _field_differences("uniform", f"the uniform in {input.name} at", ours, theirs):
            return fields
    return [Difference("input", f"the input in {input.name}")]


@lru_cache(maxsize=1024)
def _kernel_differences(first: Kernel, second: Kernel) -> tuple[Difference, ...]:
    found = []
    if first.shader != second.shader:
        found.append(Difference("shader", "the shader", first.shader.key[:16], second.shader.key[:16]))
    elif first.entry != second.entry:
        found.append(Difference("shader", "the entry point", first.entry, second.entry))
    others = {each.id: each for each in constants_of(second)}
    for ours in constants_of(first):
        theirs = others.get(ours.id)
        # By repr, since 0.0 equals -0.0. A default belongs to the shader.
        if theirs and repr(ours.value) != repr(theirs.value) and (ours.specialized or theirs.specialized):
            name = f"specialization constant {ours.id}" + (f" ({ours.name})" if ours.name else "")
            found.append(Difference("specialization", name, ours.value, theirs.value))
    return tuple(found)


def _field_differences(kind: Kind, what: str, ours: list[FieldValue], theirs: list[FieldValue]) -> list[Difference]:
    others = {(each.offset, each.type): each.value for each in theirs}
    pairs = ((each, others.get((each.offset, each.type), each.value)) for each in ours)
    found = [(each, other) for each, other in pairs if repr(each.value) != repr(other)]
    return [Difference(kind, f"{what} `{each.name}`", each.value, other, each.type) for each, other in found[:_FIELDS]]


def _word_differences(first: Dispatch, second: Dispatch) -> list[Difference]:
    """Where no field tells. Bytes past the shaders' blocks cannot matter."""
    size = max(each.reflection.push_constant_size if each.reflection else 0 for each in (first, second))
    size += -size % 4
    ours, theirs = (np.frombuffer(each.push_constants[:size].ljust(size, b"\0"), "u4") for each in (first, second))
    return [
        Difference("push-constant", f"push constant `byte {4 * word}`", hex(ours[word]), hex(theirs[word]))
        for word in np.flatnonzero(ours != theirs)[:_FIELDS].tolist()
    ]


def _binding_differences(first: Dispatch, second: Dispatch) -> list[Difference]:
    ours, theirs = ({str(each): f"{each.size:,} bytes" for each in one.buffers} for one in (first, second))
    sizes = ((slot, ours.get(slot, "not bound"), theirs.get(slot, "not bound")) for slot in ours | theirs)
    return [Difference("bindings", *each) for each in sizes if each[1] != each[2]][:_FIELDS]
