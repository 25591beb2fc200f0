"""What a trace holds and needs."""

from collections import Counter

from msgspec import Struct, structs

from tracetool.trace.model import Buffer, Dispatch, Kernel, Recorder, Trace
from tracetool.workflows.selection import Selection, select


class BufferInfo(Struct, frozen=True):
    set: int
    binding: int
    element: int
    type: str
    size: int
    access: str
    """`read`, `write`, `read-write` or `unused`."""
    recorded: bool
    memory: int
    offset: int


class MemoryInfo(Struct, frozen=True):
    memory: int
    size: int
    address: str
    recorded: bool


class KernelInfo(Struct, frozen=True):
    shader: str
    """The start of its hash."""
    entry: str
    dispatches: int
    spirv_version: str
    workgroup_size: tuple[int, int, int]
    subgroup_size: int | None
    shared_size: int
    capabilities: list[str]
    extensions: list[str]
    products: list[str]
    robust: list[str]


class DispatchInfo(Struct, frozen=True):
    index: int
    name: str
    groups: tuple[int, int, int]
    kernel: int | None
    """An index into `TraceInfo.kernels`."""
    buffers: list[BufferInfo]
    addressed: list[MemoryInfo]
    unsupported: str | None
    failure: str | None


class TraceInfo(Struct, frozen=True):
    trace: str
    description: str
    notes: tuple[str, ...]
    recorded_on: list[Recorder]
    kernels: list[KernelInfo]
    dispatches: list[DispatchInfo]


def info(trace: Trace, dispatches: Selection | None = None) -> TraceInfo:
    numbers: dict[Kernel, int] = {}
    recorders: dict[Recorder | None, None] = {}
    # Most dispatches of a long trace have the same buffers as some other, but for their content.
    described: dict[object, list[BufferInfo]] = {}
    listed: list[DispatchInfo] = []
    refused: dict[int, Kernel] = {}
    for index in select(trace, dispatches):
        dispatch = trace.dispatches[index]
        runnable = dispatch.kernel if dispatch.unsupported is None else None
        kernel = numbers.setdefault(runnable, len(numbers)) if runnable else None
        if dispatch.kernel and not runnable:
            refused[len(listed)] = dispatch.kernel
        recorders[dispatch.recorder] = None
        form = (kernel, dispatch.buffers, *[memory.after is None for memory in dispatch.memories])
        if (buffers := described.get(form)) is None:
            buffers = described[form] = [_buffer(dispatch, buffer) for buffer in dispatch.buffers]
        listed.append(_dispatch(index, dispatch, kernel, buffers.copy()))
    uses = Counter(each.kernel for each in listed)
    for place, its_kernel in refused.items():  # It is listed if another dispatch runs it.
        listed[place] = structs.replace(listed[place], kernel=numbers.get(its_kernel))
    kernels = [_kernel(kernel, uses[number]) for kernel, number in numbers.items()]
    return TraceInfo(trace.name, trace.description, trace.notes, list(filter(None, recorders)), kernels, listed)


def _kernel(kernel: Kernel, count: int) -> KernelInfo:
    reflection = kernel.reflection
    return KernelInfo(
        kernel.shader.key[:16],
        kernel.entry,
        count,
        ".".join(map(str, reflection.version)),
        reflection.workgroup_size,
        kernel.subgroup_size,
        reflection.shared_size,
        sorted(reflection.capabilities),
        sorted(reflection.extensions),
        [str(product) for product in reflection.products],
        sorted(kernel.robust),
    )


def _dispatch(index: int, dispatch: Dispatch, kernel: int | None, buffers: list[BufferInfo]) -> DispatchInfo:
    addressed = [
        MemoryInfo(place, memory.size, hex(memory.address), memory.after is not None)
        for place, memory in enumerate(dispatch.memories)
        if memory.address is not None
    ]
    state = (dispatch.unsupported, dispatch.failure)
    return DispatchInfo(index, dispatch.name, dispatch.groups, kernel, buffers, addressed, *state)


def _buffer(dispatch: Dispatch, buffer: Buffer) -> BufferInfo:
    resource = dispatch.resource_of(buffer)
    access = ("unused", "read", "write", "read-write")[resource.reads + 2 * resource.writes if resource else 0]
    recorded = dispatch.memories[buffer.memory].after is not None
    slot, type = (buffer.set, buffer.binding, buffer.element), dispatch.type_of(buffer).name
    return BufferInfo(*slot, type, buffer.size, access, recorded, buffer.memory, buffer.offset)
