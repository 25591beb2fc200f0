"""Turns the model into the entries of trace.yaml, and those into text."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import yaml

from tracetool.spirv.reflect import spec_constants
from tracetool.trace.blobs import Blob
from tracetool.trace.data import Data
from tracetool.trace.image_entries import image_entry, sampler_entry
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, OptimalMatrix
from tracetool.trace.packs import FOLDER
from tracetool.trace.recorder import recorder_entry
from tracetool.trace.schema import BufferEntry, DispatchEntry, Manifest, MemoryEntry, OptimalEntry, Values
from tracetool.trace.target import with_checksum
from tracetool.trace.values import constant_value

_YAML_WORDS = frozenset({"yes", "no", "on", "off", "true", "false", "null"})
_HEXADECIMAL = re.compile(r"address|vendor_id|device_id|.*stages|.*access")
_LINE_WIDTH = 120


def dispatch_entry(dispatch: Dispatch, *, with_recorder: bool) -> DispatchEntry:
    """All of a dispatch whose data is stored. A memory that is exactly one buffer stands with that buffer."""
    listed = _listed_memories(dispatch)
    memories = [memory_keys(each) | _content_keys(each) for each in dispatch.memories]
    buffers = [
        BufferEntry(
            **(buffer_keys(each) if each.memory < listed else _descriptor_keys(each) | memories[each.memory]),
            resource=each.resource,
            resource_offset=each.resource_offset,
        )
        for each in dispatch.buffers
    ]
    words = np.frombuffer(padded_to_words(dispatch.push_constants), np.uint32).tolist()
    return DispatchEntry(
        **state_keys(dispatch),
        name=dispatch.name,
        push_constants=Values(type="u32", values=words) if words else None,
        groups=[int(count) for count in dispatch.groups],
        base_group=[int(count) for count in dispatch.base_group] if any(dispatch.base_group) else None,
        memory=[MemoryEntry(**keys) for keys in memories[:listed]] or None,
        buffers=buffers or None,
        recorded_on=recorder_entry(dispatch.recorder) if dispatch.recorder and with_recorder else None,
    )


def state_keys(dispatch: Dispatch) -> dict[str, Any]:
    keys = _kernel_keys(dispatch.kernel) if dispatch.kernel else {}
    keys = keys | {"push_constant_ranges": dispatch.push_constant_ranges, "pushed": dispatch.pushed}
    if dispatch.unsupported is not None:
        keys["unsupported"] = encodable(dispatch.unsupported) or "no reason is known"
    if dispatch.failure is not None:
        keys |= {"failure": encodable(dispatch.failure), "failure_kind": dispatch.failure_kind}
    return keys


def memory_keys(memory: Memory) -> dict[str, Any]:
    optimal = list(map(_optimal_entry, memory.optimal))
    return {"size": memory.size, "address": memory.address, "optimal": optimal or None}


def buffer_keys(buffer: Buffer) -> dict[str, Any]:
    return _descriptor_keys(buffer) | {"memory": buffer.memory, "offset": buffer.offset, "size": buffer.size}


def padded_to_words(content: bytes) -> bytes:
    return content + bytes(-len(content) % 4)


def encodable(text: str) -> str:
    """The text without the lone surrogates by which Python keeps bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def plain_number(value: object) -> object:
    """msgspec's `enc_hook`, for the NumPy numbers that end up in a generated dispatch."""
    if not isinstance(value, np.generic):
        raise NotImplementedError(f"a trace cannot hold {value!r}")
    return value.item()


def _listed_memories(dispatch: Dispatch) -> int:
    """How many memories stand under `memory`. A reader numbers the others after them, in the order of the buffers."""
    users = Counter(buffer.memory for buffer in dispatch.buffers)
    listed = len(dispatch.memories)
    for buffer in reversed(dispatch.buffers):
        if buffer.memory == listed - 1 and users[buffer.memory] == 1:
            listed -= buffer.size == dispatch.memories[buffer.memory].size
    return listed


@lru_cache(maxsize=1024)
def _kernel_keys(kernel: Kernel) -> dict[str, Any]:
    constants = spec_constants(kernel.shader.module) if kernel.specialization else {}
    return {
        "shader": kernel.shader.stored_name,
        "entry": sys.intern(encodable(kernel.entry)),  # msgspec leaves a default out only if it is the same object.
        "specialization": {id: constant_value(bits, constants[id].type) for id, bits in kernel.specialization} or None,
        "specialization_sizes": dict(kernel.specialization_sizes) or None,
        "maintenance8": kernel.maintenance8,
        "indexing_64bit": kernel.indexing_64bit,
        "subgroup_size": kernel.subgroup_size,
        "subgroup_size_required": kernel.subgroup_size_required,
        "full_subgroups": bool(kernel.full_subgroups),
        "robust": tuple(sorted(kernel.robust)),
    }


def _optimal_entry(matrix: OptimalMatrix) -> OptimalEntry:
    keys: dict[str, Any] = vars(matrix.shape) | {"type": matrix.shape.type.name}
    return OptimalEntry(offset=matrix.offset, size=matrix.size, **keys)


def _descriptor_keys(buffer: Buffer) -> dict[str, Any]:
    return {
        "set": buffer.set,
        "binding": buffer.binding,
        "element": buffer.element,
        "type": buffer.type.name if buffer.type else None,
        "shape": buffer.shape if buffer.shape and len(buffer.shape) > 1 and not buffer.image else None,
        "image": image_entry(buffer.image) if buffer.image else None,
        "sampler": sampler_entry(buffer.sampler) if buffer.sampler else None,
        "misuse": buffer.misuse,
    }


def _content_keys(memory: Memory) -> dict[str, Any]:
    return {
        "data": _reference(memory.before),
        "expected": _reference(memory.after),
        "allocation": memory.allocation,
        "allocation_offset": memory.allocation_offset,
        "host_active": bool(memory.host_active),
        "chained": bool(memory.chained),
    }


def _reference(data: Data | None) -> str | None:
    return f"{FOLDER}/{data.key}" if isinstance(data, Blob) else None


def to_yaml(manifest: Manifest) -> bytes:
    """A line for each buffer and event, as a person would write it. PyYAML's dumper takes ten times as long."""
    lines = _block(msgspec.to_builtins(manifest, enc_hook=plain_number))
    return with_checksum("".join(f"{line}\n" for line in lines).encode())


def _block(mapping: dict[Any, Any]) -> Iterator[str]:
    for key, value in sorted(mapping.items(), key=_descriptor_first):
        if key == "dispatches" and isinstance(value, list) and value:
            yield "dispatches:"
            for first, *rest in map(_block, value):
                yield from (f"  - {first}", *(f"    {line}" for line in rest))
        elif isinstance(value, list | tuple) and value and (key == "notes" or isinstance(value[0], dict)):
            yield from (f"{key}:", *(f"  - {_flow(item)}" for item in value))
        elif len(line := f"{_flow(key)}: {_flow(value, key)}") > _LINE_WIDTH and isinstance(value, dict):
            yield from (f"{key}:", *(f"  {inner}" for inner in _block(value)))
        else:
            yield line


def _descriptor_first(item: tuple[object, object]) -> bool:
    return item[0] not in ("set", "binding", "element")


def _flow(value: Any, key: object = "") -> str:
    if isinstance(value, dict):
        items = sorted(value.items(), key=_descriptor_first)
        return "{" + ", ".join(f"{_flow(name)}: {_flow(each, name)}" for name, each in items) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str):
        return _text(value)
    if value is None:
        return "null"
    return hex(value) if type(value) is int and _HEXADECIMAL.fullmatch(str(key)) else str(value).lower()


@lru_cache(maxsize=1024)
def _text(text: str) -> str:
    """The text as a YAML scalar on one line."""
    if re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII) and text.lower() not in _YAML_WORDS:
        return text
    quoted = yaml.dump(encodable(text), Dumper=yaml.CSafeDumper, default_style='"', width=1 << 30, allow_unicode=True)
    return quoted.rstrip("\n")
