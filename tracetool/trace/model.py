"""The one in-memory form of a trace, whether it was captured, written by hand or generated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, lru_cache, wraps
from math import gcd
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, TypeVarTuple

from numpy.typing import NDArray

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.module import Module
from tracetool.spirv.reflect import reflect
from tracetool.spirv.reflection_model import MatrixProduct, OptimalShape, Reflection, ShaderBinding
from tracetool.spirv.specialize import Specialized
from tracetool.trace.data import Bytes, Data, digest
from tracetool.trace.images import ImageView, Misuse, Sampler
from tracetool.trace.lazy import LazySequence

if TYPE_CHECKING:  # The driver's process needs no events, and so need not load msgspec.
    from tracetool.trace.events import Event

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

Robustness = Literal["buffers", "buffers2", "matrices", "images", "images2"]
"""Vulkan's robustBufferAccess, robustBufferAccess2, cooperativeMatrixRobustBufferAccess, robustImageAccess and
robustImageAccess2."""

Outputs = Mapping[int, Data]
"""What a dispatch left in its memories, by their index."""

ByteRanges = tuple[tuple[int, int], ...]
"""(offset, size) pairs, in order and apart from each other."""

FailureKind = Literal["crash", "device-lost", "timeout", "stopped"]
"""`stopped`: the application ended during the dispatch for a reason that says nothing about its driver."""

LEAST_SUBGROUP_SIZE = 4
"""Of a device that has subgroup operations."""


@dataclass(frozen=True)
class Shader:
    code: bytes = field(repr=False)

    @cached_property
    def key(self) -> str:
        return digest(self.code).hex()

    @property
    def stored_name(self) -> str:
        """The name of its file in a trace that tracetool writes."""
        return f"shaders/{self.key[:16]}.spv"

    @property
    def module(self) -> Module:
        return _parse(self.code)


@dataclass(frozen=True)
class Kernel:
    """All that goes into a pipeline. Equal kernels can share one."""

    shader: Shader
    entry: str = "main"
    specialization: tuple[tuple[int, int], ...] = ()
    """(constant id, bits), sorted, for constants that the shader has."""
    subgroup_size: int | None = None
    """The size that the kernel was written for, or was given when it was captured. None: any."""
    full_subgroups: bool = False
    robust: frozenset[Robustness] = frozenset()
    subgroup_size_required: bool | None = None
    """Whether the application required `subgroup_size`, or its device only reported it. None: unknown."""
    specialization_sizes: tuple[tuple[int, int], ...] = ()
    """(constant id, bytes), sorted, where the application gave another size than the constant has."""
    maintenance8: bool = False
    """Whether the application enabled VK_KHR_maintenance8, which defines the remainders of negative integers."""
    indexing_64bit: bool = False
    """The pipeline's flag of VK_EXT_shader_64bit_indexing."""

    def __hash__(self) -> int:
        return hash((self.shader.code, self.specialization, self.robust))

    @cached_property
    def reflection(self) -> Reflection:
        return _reflect(self.shader, self.entry, self.specialization)

    def specialized(self) -> Specialized:
        """Its types and constants, as `Specialized.without_device` gives them."""
        return Specialized.without_device(self.shader.module, dict(self.specialization))

    @property
    def fixes_subgroup_size(self) -> bool:
        """False if the pipeline leaves the size to the driver, which need not run the one that it reports."""
        is_full_size = self.full_subgroups and self.full_means_fixed
        return self.subgroup_size is not None and (self.subgroup_size_required is not False or is_full_size)

    @property
    def full_means_fixed(self) -> bool:
        """Before SPIR-V 1.6, a pipeline that requires full subgroups gets the size that its device reports.

        From 1.6 on the size may vary in any pipeline, and subgroups are full without being required to be.
        """
        return self.reflection.version < (1, 6)

    @property
    def has_robust_images(self) -> bool:
        return not self.robust.isdisjoint(("images", "images2"))

    @property
    def has_64bit_indexing(self) -> bool:
        """Whether the pipeline's flag or the shader's execution mode asks for it. They mean the same."""
        return self.indexing_64bit or "Shader64BitIndexingEXT" in self.shader.module.entry_point(self.entry).modes

    @property
    def needs_full_subgroups(self) -> bool:
        """Cooperative matrices need them, whether or not the application asked."""
        return self.full_subgroups or bool(self.reflection.matrices)

    @property
    def asks_full_subgroups(self) -> bool:
        """Whether its pipeline is to require them. SPIR-V 1.6 implies those that matrices need [10770]."""
        return self.full_subgroups or (self.needs_full_subgroups and self.full_means_fixed)

    def fitted_subgroup_size(self, preferred: int) -> int:
        """`preferred`, or where the subgroups must be full, its largest divisor that divides the workgroup's width.

        A pipeline may ask for full subgroups with a width that no device's size divides. That is invalid, and drivers
        leave the last subgroup partial. Only matrices cannot run that way.
        """
        whole = gcd(self.reflection.workgroup_size[0], preferred)
        is_full = self.reflection.matrices or (self.full_subgroups and whole >= LEAST_SUBGROUP_SIZE)
        return whole if is_full else preferred


@dataclass(frozen=True, slots=True)
class OptimalMatrix:
    """A range of a memory that the shader expects in an opaque layout of cooperative vectors.

    The trace holds the matrix at the start of the range, row after row without gaps. A Vulkan device converts it.
    """

    offset: int
    size: int
    """The room that a device's own layout may take."""
    shape: OptimalShape

    @property
    def range(self) -> slice:
        return slice(self.offset, self.offset + self.size)


@dataclass(frozen=True, slots=True)
class Memory:
    """Bytes that a dispatch can reach. The memories of one dispatch never overlap; its buffers may."""

    before: Data
    after: Data | None = None
    """The recorded output."""
    address: int | None = None
    """The device address of the first byte, as pointers in this dispatch's data spell it."""
    optimal: tuple[OptimalMatrix, ...] = ()
    """In order, and apart from each other."""
    allocation: int | None = None
    allocation_offset: int = 0
    """Where these bytes lie in the run, which is how dispatches share them. None: in no other dispatch, or unknown."""
    host_active: bool = False
    """The host may have written here during the recording, so `after` tells only of bytes that the shader stores."""
    chained: bool = False
    """An earlier dispatch writes here, and the trace does not say what. `before` is a placeholder until that ran."""

    @property
    def size(self) -> int:
        return self.before.size


@dataclass(frozen=True, slots=True)
class Buffer:
    """A descriptor: a range of one of the dispatch's memories. A null descriptor has size 0, as has a sampler."""

    set: int
    binding: int
    memory: int
    offset: int
    size: int
    element: int = 0
    """The index in an array of descriptors."""
    type: ElementType | None = None
    """Stated by the trace. `Dispatch.type_of` falls back on the shader."""
    shape: tuple[int, ...] | None = None
    """Stated by a .npy file."""
    resource: int | None = None
    resource_offset: int = 0
    """The run's resource that the descriptor names, and its offset there, dynamic offsets included."""
    image: ImageView | None = None
    """The image view or texel buffer whose texels the range holds."""
    sampler: Sampler | None = None
    """With `image`, this is a combined image sampler."""
    misuse: tuple[Misuse, ...] = ()
    """What the capture saw to be invalid about the image's use. A replay does not repeat it."""

    @property
    def range(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    @property
    def texels_text(self) -> str:
        """Its image and its sampler in words. Empty for a plain buffer."""
        return " with a ".join(str(each) for each in (self.image, self.sampler) if each)

    def __str__(self) -> str:
        return slot_name(self.set, self.binding, self.element)


def slot_name(set: int, binding: int, element: int = 0) -> str:
    name = f"set {set} binding {binding}" if set else f"binding {binding}"
    return f"{name}[{element}]" if element else name


@dataclass(frozen=True)
class DeviceProperties:
    """What a device offers to compute shaders. Limits and features have Vulkan's names."""

    vendor_id: int = 0
    device_id: int = 0
    limits: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict, hash=False)
    features: frozenset[str] = frozenset()
    subgroup_range: tuple[int, int] | None = None
    """minSubgroupSize and maxSubgroupSize."""
    products: tuple[MatrixProduct, ...] | None = field(default=None, hash=False)
    """None: unknown."""
    flexible_products: tuple[MatrixProduct, ...] = field(default=(), hash=False)
    """Multiples of these sizes work too, through VK_NV_cooperative_matrix2."""
    enabled_features: frozenset[str] | None = None
    """Those of `features` that the captured application enabled. None: unknown."""


@dataclass(frozen=True, slots=True)
class Recorder:
    """The device and driver that made a recording."""

    device: str
    driver: str = ""
    driver_version: str = ""
    api_version: str = ""
    executed: Literal["native", "lowered", "reference"] = "native"
    properties: DeviceProperties | None = None
    """None: the trace does not list them."""


class Upstream(NamedTuple):
    """Marks a dispatch whose chained inputs were filled in, so that its `expected` values come from other roundings."""

    refill: Callable[[Any], "Dispatch"] | None = None
    """Fills them in again, given a function that runs each earlier dispatch. None: in another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Upstream, ()  # `refill` holds the whole trace.


@dataclass(frozen=True, slots=True)
class Dispatch:
    kernel: Kernel | None
    """None only if the dispatch is `unsupported` and its shader could not be recorded."""
    groups: tuple[int, int, int]
    """With a zero in it nothing runs, but a device still compiles the kernel."""
    memories: tuple[Memory, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    push_constants: bytes = b""
    base_group: tuple[int, int, int] = (0, 0, 0)
    name: str = ""
    recorder: Recorder | None = None
    unsupported: str | None = None
    """Why the capture could not record this dispatch faithfully. It must not be run."""
    failure: str | None = None
    """Why there are no outputs: the driver crashed or hung here while it was being recorded."""
    failure_kind: FailureKind = "crash"
    """The kind of the `failure`, if there is one."""
    push_constant_ranges: ByteRanges | None = None
    """Those of the pipeline layout that the compute stage can read. None: unknown."""
    pushed: ByteRanges | None = None
    """The bytes that the application pushed. The others of `push_constants` are zeros. None: unknown.

    Past the shader's block, these are the words pushed since the previous dispatch. Their values are not kept.
    """
    upstream: Upstream | None = field(default=None, compare=False, repr=False)
    """Tells the judge to allow for the rounding of earlier dispatches. It is not stored."""
    form: "Form | None" = field(default=None, init=False, compare=False, repr=False)
    """If it was made from one. A changed copy has none."""

    @property
    def recorded_subgroup_range(self) -> tuple[int, int] | None:
        """The sizes among which the recording driver was free to choose, if it was."""
        recorder = self.recorder
        span = recorder.properties.subgroup_range if recorder and recorder.properties else None
        if not (span and span[0] < span[1] and recorder and recorder.executed == "native"):
            return None
        return None if self.kernel is None or self.unsupported or self.kernel.fixes_subgroup_size else span

    @property
    def recording(self) -> dict[int, Data]:
        return {index: memory.after for index, memory in enumerate(self.memories) if memory.after is not None}

    @property
    def reflection(self) -> Reflection | None:
        """None if the dispatch is `unsupported`: the cause may be a shader that cannot be read."""
        return self.kernel.reflection if self.kernel and self.unsupported is None else None

    def resource_of(self, buffer: Buffer) -> ShaderBinding | None:
        reflection = self.reflection
        return reflection.resource(buffer.set, buffer.binding) if reflection else None

    def is_written(self, buffer: Buffer) -> bool:
        resource = self.resource_of(buffer)
        return bool(resource and resource.writes)

    @property
    def written(self) -> list[int]:
        """The memories that the shader may write."""
        return sorted(_written(self))

    def type_of(self, buffer: Buffer) -> ElementType:
        """The texel format's type, else the stated one, else the shader's, else words or bytes."""
        if buffer.image:
            return buffer.image.format.element
        resource = self.resource_of(buffer)
        return buffer.type or (resource and resource.type) or ELEMENT_TYPES["u8" if buffer.size % 4 else "u32"]

    def buffer(self, binding: int, set: int = 0, element: int = 0) -> Buffer:
        for buffer in self.buffers:
            if (buffer.set, buffer.binding, buffer.element) == (set, binding, element):
                return buffer
        wanted = slot_name(set, binding, element)
        raise TracetoolError(f"the dispatch has no {wanted}; it has {', '.join(map(str, self.buffers)) or 'none'}")

    def bytes_of(self, buffer: Buffer, *, before: bool = False) -> Bytes:
        """A buffer's range after the dispatch, as recorded, or before it."""
        memory = self.memories[buffer.memory]
        if not before and memory.after is None and buffer.memory in self.written:
            raise TracetoolError(f"{buffer} has no recorded output; `tracetool record` makes one")
        return (memory.before if before or memory.after is None else memory.after).read()[buffer.range]

    def array(self, binding: int, set: int = 0, element: int = 0, *, before: bool = False) -> NDArray[Any]:
        return self.array_of(self.buffer(binding, set, element), before=before)

    def array_of(self, buffer: Buffer, *, before: bool = False) -> NDArray[Any]:
        """Like `bytes_of`, as numbers. Bytes after the last whole element are left out."""
        type = self.type_of(buffer)
        values = self.bytes_of(buffer, before=before)[: buffer.size - buffer.size % type.size].view(type.dtype)
        return values.reshape(buffer.shape) if buffer.shape else values

    def with_module(self, module: Module) -> "Dispatch":
        assert self.kernel
        return replace(self, kernel=replace(self.kernel, shader=Shader(module.to_bytes())))

    def with_memories(self, changed: Mapping[int, Memory]) -> "Dispatch":
        """Replaces the memories at these indexes. Without any, it is the very same object."""
        memories = (changed.get(index, each) for index, each in enumerate(self.memories))
        return replace(self, memories=tuple(memories)) if changed else self

    def with_recording(self, outputs: Outputs, recorder: Recorder | None) -> "Dispatch":
        memories = (replace(each, after=outputs.get(n), host_active=False) for n, each in enumerate(self.memories))
        return replace(
            self, memories=tuple(memories), recorder=recorder, failure=None, failure_kind="crash", upstream=None
        )


class Form:
    """What many dispatches of a long trace have in common.

    They differ only in their names, groups, push constants and data, and in where the data lay in the run.
    """

    def __init__(self, example: Dispatch) -> None:
        self.example = example
        self.known: dict[object, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def filled(
        self,
        groups: tuple[int, int, int],
        base_group: tuple[int, int, int],
        push_constants: bytes,
        memories: tuple[Memory, ...],
        buffers: tuple[Buffer, ...],
        name: str = "",
    ) -> Dispatch:
        common = self.example
        dispatch = Dispatch(
            *(common.kernel, groups, memories, buffers, push_constants, base_group, name, common.recorder),
            *(common.unsupported, common.failure, common.failure_kind, common.push_constant_ranges, common.pushed),
        )
        # One without groups does not run, and so is unlike the others in most respects.
        object.__setattr__(dispatch, "form", self if all(groups) else None)
        return dispatch


def once_per_form(function: Callable[[Dispatch, *Arguments], T]) -> Callable[[Dispatch, *Arguments], T]:
    """Keeps the results of a function that looks at nothing in which the dispatches of a form differ."""

    @wraps(function)
    def remembering(dispatch: Dispatch, *arguments: *Arguments) -> T:
        if dispatch.form is None:
            return function(dispatch, *arguments)
        known, key = dispatch.form.known, (function, *arguments)
        if key not in known:
            known[key] = function(dispatch, *arguments)
        return known[key]  # type: ignore[no-any-return]

    return remembering


@once_per_form
def _written(dispatch: Dispatch) -> set[int]:
    found = {buffer.memory for buffer in dispatch.buffers if buffer.size and dispatch.is_written(buffer)}
    if dispatch.reflection and dispatch.reflection.writes_addresses:
        found.update(index for index, memory in enumerate(dispatch.memories) if memory.address is not None)
    return found


class LazyDispatches(LazySequence[Dispatch]):
    def __init__(self, length: int, item: Callable[[int], Dispatch], has_placeholders: bool) -> None:
        super().__init__(length, item)
        self.has_placeholders = has_placeholders


@dataclass(frozen=True)
class Timeline:
    """All that happened in a run, in the order of submission."""

    events: "Sequence[Event]"
    dispatch_count: int
    """How many `Dispatched` events there are."""


@dataclass(frozen=True)
class Trace:
    dispatches: Sequence[Dispatch]
    """Those of a long stored trace are made when they are asked for, so do not keep them all."""
    description: str = ""
    notes: tuple[str, ...] = ()
    """What a reader should know about the capture, such as that it stopped at its size limit."""
    name: str = ""
    """The path by which the trace was opened, for messages. It is not stored."""
    timeline: Timeline | None = None
    """None: what lay between the dispatches is unknown."""
    source: Path | None = field(default=None, compare=False)
    """The real path of the folder or zip that it was read from, which no output made from it may replace."""

    def __post_init__(self) -> None:
        # After `replace(trace, dispatches=some)`, the events would name other dispatches than they mean.
        if self.timeline and self.timeline.dispatch_count != len(self.dispatches):
            object.__setattr__(self, "timeline", None)

    @property
    def has_placeholders(self) -> bool:
        """Whether a memory is `chained`. A long trace knows without reading its dispatches."""
        if isinstance(self.dispatches, LazyDispatches):
            return self.dispatches.has_placeholders
        return any(memory.chained for dispatch in self.dispatches for memory in dispatch.memories)


_parse = lru_cache(maxsize=64)(Module.parse)


@lru_cache(maxsize=4096)
def _reflect(shader: Shader, entry: str, specialization: tuple[tuple[int, int], ...]) -> Reflection:
    return reflect(shader.module, entry, dict(specialization))
