"""A bundle to the model, with everything checked that needs no device and no buffer's content."""

import os
import re
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from pathlib import Path

import msgspec

from tracetool.elements import ElementType
from tracetool.errors import SpirvError, TraceError
from tracetool.spirv.interface import OptimalShape
from tracetool.spirv.usage import usage_of
from tracetool.trace import blobs, document, limits, schema
from tracetool.trace.build import is_glsl, load_shader, specialize
from tracetool.trace.bundle import Bundle, open_bundle
from tracetool.trace.data import Data, InMemory, Zeros
from tracetool.trace.faults import DocumentError, SchemaError
from tracetool.trace.files import File
from tracetool.trace.model import Buffer, Dispatch, FailureKind, Kernel, Memory, OptimalMatrix, Recorder, Shader, Trace
from tracetool.trace.paging import mapped
from tracetool.trace.schema import BufferEntry, DispatchEntry, MemoryEntry, OptimalEntry, Values
from tracetool.trace.validity import InvalidDispatchError, check_dispatch
from tracetool.trace.values import Value, element_type, to_array


def open_trace(path: str | os.PathLike[str]) -> Trace:
    """Open a trace's folder, its trace.yaml, or its zip. Buffers are read when they are used."""
    try:
        bundle = open_bundle(Path(path))
        try:
            with bundle.open(bundle.manifest, limits.MANIFEST_SIZE) as file:
                manifest, entries = schema.validate(document.load(file, schema.TEXT_KEYS))
            dispatches = _Reader(bundle).dispatches(entries)
        except SchemaError as error:
            with bundle.open(bundle.manifest) as file:
                raise DocumentError(document.line_of(file, error.place), str(error)) from None
    except DocumentError as error:
        where = path if Path(path).name == bundle.manifest else Path(path, bundle.manifest)
        raise TraceError(f"{where}:{error.line}: {error}") from None
    except TraceError as error:
        raise TraceError(f"{path}: {error}") from None
    return Trace(dispatches, manifest.description, manifest.notes, str(path))


_Content = tuple[Memory, ElementType | None, tuple[int, ...] | None]
"""With its type and shape, where the trace gives them."""

_KEPT = 4096
# Most dispatches of a long trace bind the same ranges as some other, so they share the objects.
_same_buffer = lru_cache(_KEPT)(Buffer)


class _Reader:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._place: tuple[str | int, ...] = ()  # within the dispatch that is being read, for errors
        self._kernels: dict[object, tuple[Kernel, str | None]] = {}
        self._pushed: dict[str, bytes] = {}
        self._shader = cache(self._read_shader)
        self._shaders_size = 0
        self._file = lru_cache(_KEPT)(partial(File, bundle))
        self._zeros = lru_cache(_KEPT)(Zeros)
        self._recorder = cache(lambda entry: entry and Recorder(**msgspec.structs.asdict(entry)))

    def dispatches(self, entries: Sequence[DispatchEntry]) -> Sequence[Dispatch]:
        sources = {_source_of(entry) for entry in entries if entry.shader and is_glsl(entry.shader)}
        if len(sources) > limits.GLSL_VARIANTS:
            message = f"{len(sources):,} variants of GLSL pass the limit of {limits.GLSL_VARIANTS}"
            raise SchemaError(["dispatches"], f"{message}; use specialization constants, or SPIR-V")
        return mapped(self._placed_dispatch, entries)

    def _placed_dispatch(self, index: int, entry: DispatchEntry) -> Dispatch:
        try:
            return self._dispatch(entry)
        except TraceError as error:
            place = error.place if isinstance(error, InvalidDispatchError) else self._place
            raise SchemaError(("dispatches", index, *place), str(error)) from None

    def _dispatch(self, entry: DispatchEntry) -> Dispatch:
        kernel, fault = self._kernel(entry)
        unsupported = entry.unsupported or fault
        runnable = None if unsupported else kernel
        memories = []
        for index, memory in enumerate(entry.memory or ()):
            self._place = ("memory", index)
            memories.append(self._content(memory, None)[0])
        sizes = [memory.before.size for memory in memories]
        buffers = []
        for index, buffer in enumerate(entry.buffers or ()):
            self._place = ("buffers", index)
            if buffer.memory is None:
                buffers.append(self._own_buffer(buffer, memories, runnable))
            else:
                buffers.append(_shared_buffer(buffer, sizes))
        dispatch = Dispatch(
            kernel,
            _three(entry.groups, 1),
            tuple(memories),
            tuple(buffers),
            self._push_constants(entry),
            _three(entry.base_group, 0) if entry.base_group else (0, 0, 0),
            entry.name,
            self._recorder(entry.recorded_on),
            unsupported,
            entry.failure,
            _failure_kind(entry.failure or ""),
        )
        check_dispatch(dispatch)
        return dispatch

    def _kernel(self, entry: DispatchEntry) -> tuple[Kernel | None, str | None]:
        self._place = ("shader",)
        if entry.shader is None:
            if entry.unsupported is None:
                raise TraceError("the key `shader` is missing")
            return None, None
        source = _source_of(entry)
        state = (entry.subgroup_size, entry.full_subgroups, entry.robust)
        # By repr, since 0.0 equals -0.0.
        identity = (source, entry.entry, repr(entry.specialization), state, entry.unsupported is None)
        if (found := self._kernels.get(identity)) is None:
            shader = self._shader(*source)
            if entry.unsupported is None:
                _ = shader.module
            self._place = ("specialization",)
            kernel = Kernel(shader, entry.entry, specialize(shader, entry.specialization or {}), *state)
            self._place = ("shader",)
            found = self._kernels[identity] = kernel, None if entry.unsupported else _fault_of(kernel, entry.shader)
        return found

    def _read_shader(self, name: str, defines: tuple[tuple[str, str], ...]) -> Shader:
        shader = load_shader(name, lambda file: self._bundle.read(file, limits.SHADERS_SIZE), dict(defines))
        self._shaders_size += len(shader.code)
        if self._shaders_size > limits.SHADERS_SIZE:
            raise TraceError(f"the trace's shaders pass the limit of {limits.SHADERS_SIZE // limits.MIB} MiB")
        return shader

    def _push_constants(self, entry: DispatchEntry) -> bytes:
        self._place = ("push_constants",)
        parts = entry.push_constants or []
        identity = repr(parts)
        if identity not in self._pushed:
            if len(self._pushed) >= _KEPT:
                self._pushed.clear()
            content = b""
            for part in [parts] if isinstance(parts, Values) else parts:
                type = element_type(part.type)
                content += bytes(-len(content) % type.size) + to_array(part.values, type).tobytes()
                if len(content) > limits.PUSH_CONSTANT_SIZE:
                    raise TraceError(f"the push constants pass the limit of {limits.PUSH_CONSTANT_SIZE:,} bytes")
            self._pushed[identity] = content + bytes(-len(content) % 4)
        return self._pushed[identity]

    def _own_buffer(self, entry: BufferEntry, memories: list[Memory], kernel: Kernel | None) -> Buffer:
        if entry.offset:
            raise TraceError("`offset` goes with `memory`")
        resource = kernel.reflection.resource(entry.set, entry.binding) if kernel else None
        memory, type, shape = self._content(entry, resource.type if resource else None)
        memories.append(memory)
        place = (len(memories) - 1, 0, memory.size)
        return _same_buffer(entry.set, entry.binding, *place, entry.element, type, entry.shape or shape)

    def _content(self, entry: MemoryEntry, in_shader: ElementType | None) -> _Content:
        stated = element_type(entry.type) if entry.type else None
        if entry.data is not None and entry.values is not None:
            raise TraceError(f"{self._label(entry)} has both `data` and `values`; keep one")
        expected, size, type, shape = entry.expected, entry.size, stated, None
        before = after = None
        if isinstance(expected, Values):
            type = stated or element_type(expected.type)
            after = self._source(expected.values, size, element_type(expected.type))
        elif expected is not None:
            after = self._source(expected, size, stated or in_shader)
        if (given := entry.values if entry.data is None else entry.data) is not None:
            before = self._source(given, size, stated or in_shader)
        if size is None:
            if (sized := before or after) is None:
                raise TraceError(f"{self._label(entry)} needs `data`, `values` or `size`")
            size = sized.size
        for data, key in ((after, "expected"), (before, "values")):
            if data is None:
                continue
            if data.size != size:
                name = data.name if isinstance(data, File) else f"`{key}`"
                raise TraceError(f"{self._label(entry)} has {size} bytes, but {name} has {data.size}")
            if isinstance(data, File) and data.type:
                type = _file_type(data.name, data.type, type, in_shader)
                if shape is None and (type or in_shader or data.type).size == data.type.size:
                    type, shape = type or in_shader or data.type, data.shape
        optimal = _optimal(entry.optimal, self._label(entry), size) if entry.optimal else ()
        return Memory(before or self._zeros(size), after, entry.address, optimal), type, shape

    def _label(self, entry: MemoryEntry) -> str:
        return f"binding {entry.binding}" if isinstance(entry, BufferEntry) else f"memory {self._place[1]}"

    def _source(self, given: str | list[Value], size: int | None, type: ElementType | None) -> Data:
        if isinstance(given, list):
            if type is None:
                raise TraceError("the shader does not tell the type of these values; add `type`")
            return InMemory(to_array(given, type))
        if not (blob := blobs.REFERENCE.fullmatch(given)):
            return self._file(given)
        if size is None:
            raise TraceError("a blob needs `size`")
        return blobs.Blob(self._bundle, blob[1], size)


def _fault_of(kernel: Kernel, file: str) -> str | None:
    """A trace that tracetool stored must open, even if the checks of a shader's code have grown stricter since."""
    module = kernel.shader.module
    try:
        usage_of(module, module.entry_point(kernel.entry).function)
    except SpirvError as error:
        if file != kernel.shader.stored_name:
            raise
        return f"its shader cannot be read: {error}"
    _ = kernel.reflection
    return None


def _failure_kind(text: str) -> FailureKind:
    """Format 1 holds only the text of a failure."""
    if text.startswith(("no answer", "the reference did not finish")):
        return "timeout"
    if re.search(r"the (application (was stopped|exited|died of SIG(KILL|TERM|INT|HUP|PIPE))|process ended)", text):
        return "stopped"
    return "device-lost" if "DEVICE_LOST" in text else "crash"


def _source_of(entry: DispatchEntry) -> tuple[str, tuple[tuple[str, str], ...]]:
    """Defines are text, unless they came through an alias."""
    if not entry.defines:
        return entry.shader or "", ()
    defines = ((key, text if isinstance(text, str) else str(text).lower()) for key, text in entry.defines.items())
    return entry.shader or "", tuple(defines)


def _shared_buffer(entry: BufferEntry, sizes: list[int]) -> Buffer:
    assert entry.memory is not None
    if (entry.data, entry.values, entry.expected, entry.address, entry.optimal) != (None,) * 5:
        raise TraceError(
            "with `memory`, the keys `data`, `values`, `expected`, `address` and `optimal` belong to that memory"
        )
    if entry.memory >= len(sizes):
        raise TraceError(f"there is no memory {entry.memory}; the dispatch lists {len(sizes)}, counted from 0")
    size = max(sizes[entry.memory] - entry.offset, 0) if entry.size is None else entry.size
    type = element_type(entry.type) if entry.type else None
    return _same_buffer(entry.set, entry.binding, entry.memory, entry.offset, size, entry.element, type, entry.shape)


def _optimal(entries: list[OptimalEntry], label: str, memory_size: int) -> tuple[OptimalMatrix, ...]:
    matrices: list[OptimalMatrix] = []
    for entry in sorted(entries, key=lambda entry: entry.offset):
        shape = OptimalShape(entry.rows, entry.columns, element_type(entry.type), entry.layout)
        name = f"the optimal matrix at byte {entry.offset} of {label}"
        if shape.plain_size > entry.size:
            raise TraceError(f"{name} has a size of {entry.size}, but its elements alone take {shape.plain_size}")
        if entry.offset + entry.size > memory_size:
            raise TraceError(f"{name} ends beyond the {memory_size} bytes there")
        if matrices and matrices[-1].range.stop > entry.offset:
            raise TraceError(f"{name} overlaps the one at byte {matrices[-1].offset}")
        matrices.append(OptimalMatrix(entry.offset, entry.size, shape))
    return tuple(matrices)


def _file_type(
    name: str, in_file: ElementType, known: ElementType | None, in_shader: ElementType | None
) -> ElementType | None:
    """The buffer's type, given one of its .npy files. Unsigned integers count as bare bits. Nothing is converted."""
    if in_file.kind == "unsigned" and (known is None or in_file.size in (1, known.size)):
        return known
    if known is not None and known != in_file:
        raise TraceError(f"{name} holds {in_file}, but the buffer is {known}; convert the array")
    # Narrow values may be packed into a shader's wider type. The other way round is NumPy's default of 64 bits.
    narrower = in_shader and in_shader.size < in_file.size and (in_file.size == 8 or in_shader.kind == "float")
    if known is None and narrower:
        raise TraceError(
            f"{name} holds {in_file}, but the shader uses {in_shader}; "
            f"convert the array, or add `type: {in_file}` to pass its bytes as they are"
        )
    return in_file


def _three(counts: list[int], rest: int) -> tuple[int, int, int]:
    x, y, z = [*counts, rest, rest, rest][:3]
    return x, y, z
