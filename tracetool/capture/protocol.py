"""The messages between the layer and the collector.

Each Vulkan device has a stream of bytes. The layer sends MessagePack arrays, each after its length in 8 bytes. It waits
for an answer to a Question, to a Batch that has a dispatch step, and to a Done. An answer is a count and that many
64-bit words. Buffer contents travel through shared memory, which comes with the first round's order.

Events arrive encoded, for timeline.py. Text arrives as bytes, since applications do not always write UTF-8.
"""

import struct
from collections.abc import Sequence
from typing import BinaryIO

import msgspec

from tracetool.system.transport import Channel, SharedMemory

MAX_MESSAGE_SIZE = 1 << 30

# The first word of the answer to a Batch or a Done. layer/session.cpp gives the form of a round, and
# layer/conversions.cpp that of a conversion. GROW adds a block for shadows.py.
FINISH, FINISH_AND_STOP, ROUND, CONVERT, GROW = range(5)

# The kinds of copy in a round. READ goes from the application to the shared memory, and HOLD to the scratch block.
# From there COMPARE goes to a shadow, and FETCH to the shared memory. FILL repeats a word, which stands in the
# place of its source, in a part of the scratch block.
NOTHING, READ, HOLD, COMPARE, FETCH, FILL = range(6)

SEVERAL_LAYOUTS = 0x7FFFFFFF
OUT_OF_MEMORY, DEVICE_LOST = (-1, -2), -4


class ProtocolError(Exception):
    """The stream does not come from this version's layer, or the application has damaged the layer's memory."""


class Row(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class Tagged(Row, frozen=True, tag=str.lower):
    pass


class Instance(Tagged, frozen=True):
    """An instance is being created. This is all that its connection carries."""


class Device(Tagged, frozen=True):
    name: bytes
    driver: bytes
    driver_version: bytes
    api_version: int
    vendor_id: int
    device_id: int
    is_cpu: bool
    subgroup_size: int
    min_subgroup_size: int
    max_subgroup_size: int
    limits: list[tuple[str, tuple[int, ...]]]
    features: frozenset[str]
    shapes: list[list[int | bool]] | None
    flexible_shapes: list[list[int | bool]] | None
    """None if the layer did not ask for them. The rest is what the application enabled."""
    enabled: frozenset[str]
    extensions: list[bytes]


class Compiling(Tagged, frozen=True):
    pipeline: int
    code: bytes
    """Empty if the application gave the driver a binary or an identifier instead."""
    entry: bytes
    specialization: list[tuple[int, bytes]]
    required_subgroup_size: int
    allows_varying_subgroups: bool
    full_subgroups: bool
    storage_robustness: int
    uniform_robustness: int
    image_robustness: int
    push_constant_ranges: tuple[tuple[int, int], ...]
    indexing_64bit: bool = False


class Mapping(Row, frozen=True):
    """A VkDescriptorSetAndBindingMappingEXT."""

    set: int
    first_binding: int
    count: int
    resource_types: int
    source: int
    data: bytes
    embedded_sampler: bytes
    is_extended: bool


class Mapped(Tagged, frozen=True):
    """Follows the Compiling of a pipeline that uses descriptor heaps."""

    pipeline: int
    sampler_size: int
    image_size: int
    buffer_size: int
    mappings: list[Mapping]


class Described(Tagged, frozen=True):
    """A descriptor that the driver has made for a descriptor buffer or heap."""

    is_for_heap: bool
    descriptor_type: int
    content: bytes
    plane: int
    offset: int
    """Without a plane, a device address."""
    size: int
    view: bytes
    sampler: bytes
    layout: int
    why_unsupported: bytes


class Compiled(Tagged, frozen=True):
    pipeline: int
    exists: bool
    result: int


class Destroyed(Tagged, frozen=True):
    pipeline: int


class Question(Tagged, frozen=True):
    """Answered by the members of PipelineUse in layer/objects.h."""

    pipeline: int


class Descriptor(Row, frozen=True):
    set: int
    binding: int
    element: int
    buffer: int
    """Or a plane of an image. 0 for a null descriptor, a sampler or an inline uniform block."""
    offset: int
    size: int
    inline: bytes
    view: bytes = b""
    sampler: bytes = b""
    """Both are encoded, for images.py."""
    layout: int = 0
    """The one that the descriptor states, until `images.with_layout` gives the one in which to copy the image."""
    has_wrong_layout: bool = False
    actual_layout: int | None = None
    """None if the layer cannot know it, and SEVERAL_LAYOUTS if it differs within the view."""


class Place(Row, frozen=True):
    """A binding in a descriptor buffer. layer/objects.h has the members, in SetLayout."""

    set: int
    binding: int
    type: int
    count: int
    address: int
    stride: int
    immutable_samplers: list[bytes]


class DescriptorMemory(Row, frozen=True):
    heaps: list[tuple[int, int]]
    """The address and size of the resource heap and of the sampler heap."""
    places: list[Place]
    image_layouts: list[tuple[int, bytes, int | None]]
    """For each image view that has been described and still has its image: its plane, itself and its layout."""


class Call(Row, frozen=True):
    pipeline: int
    names: list[bytes]
    """The labels from the outside in, then the pipeline's name."""
    groups: tuple[int, int, int]
    base_group: tuple[int, int, int]
    indirect_buffer: int
    indirect_offset: int
    push_constants: bytes
    word_states: bytes
    """For each word of those: 0 if it was not pushed, 2 if that was since the previous dispatch, else 1."""
    why_unsupported: bytes
    unrecorded: bytes
    """The event that stands for it if it is not recorded."""
    descriptors: list[Descriptor]
    descriptor_memory: DescriptorMemory | None = None
    """None if the pipeline uses descriptor sets."""


class Step(Row, frozen=True):
    is_dispatch: bool
    """It is one call and nothing else. The calls of other steps are unsupported."""
    commands: list[bytes | Call]
    """Events and candidates, in order."""
    other_dispatches: int
    """How many of its dispatches are not candidates."""
    written: list[int] | None
    """Buffers, or None for any memory."""


class LiveBuffer(Row, frozen=True):
    id: int
    allocation: int
    offset: int
    size: int
    address: int
    """0 unless the application has asked for it."""
    epoch: int
    """Changes whenever the host may have written the allocation; 0 if it may be written unseen at any time."""
    why_unsupported: bytes
    is_mapped: bool
    is_external: bool


class Batch(Tagged, frozen=True):
    submit: bytes
    steps: list[Step]
    buffers: list[LiveBuffer]
    host_writes: list[bytes]
    most_blocks: int
    """For shadows.py. 0 once the application has needed their memory."""


class Host(Tagged, frozen=True):
    """An event that is no command."""

    event: bytes


class Done(Tagged, frozen=True):
    result: int
    other_threads_ran: bool
    """Whether one of the application's did, since the previous Done or else the start of the first round."""
    has_mapped: bool
    """Whether the application has mapped memory since the Batch."""


class Converted(Tagged, frozen=True):
    """A matrix in an optimal layout of cooperative vectors: a command's by its address, or the host's by its bytes."""

    rows: int
    columns: int
    component_type: int
    layout: int
    address: int
    content: bytes


class Lost(Tagged, frozen=True):
    pass


_AboutPipelines = Compiling | Mapped | Compiled | Destroyed | Question
Message = Instance | Device | _AboutPipelines | Described | Batch | Host | Done | Converted | Lost

_DECODER: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)
_RESULTS = {-1: "OUT_OF_HOST_MEMORY", -2: "OUT_OF_DEVICE_MEMORY", -4: "DEVICE_LOST", -13: "UNKNOWN"}


def read_message(stream: BinaryIO) -> Message:
    """Raises EOFError when the application has closed the stream, even in the middle of a message."""
    size = int.from_bytes(_read(stream, 8), "little")
    if size > MAX_MESSAGE_SIZE:
        raise ProtocolError(f"a message claims {size:,} bytes")
    try:
        return _DECODER.decode(_read(stream, size))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ProtocolError(str(error)) from None


def send_answer(channel: Channel, words: Sequence[int], memory: SharedMemory | None = None) -> None:
    try:
        channel.send(struct.pack(f"<{len(words) + 1}Q", len(words), *words), memory)
    except ConnectionError:
        raise EOFError from None


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def signed(result: int) -> int:
    """A VkResult travels as 32 bits without a sign."""
    return (result ^ 1 << 31) - (1 << 31)


def error_name(result: int) -> str:
    return f"VK_ERROR_{_RESULTS[signed(result)]}" if signed(result) in _RESULTS else f"VkResult {signed(result)}"


def _read(stream: BinaryIO, size: int) -> bytes:
    try:
        content = stream.read(size)
    except ConnectionError:
        raise EOFError from None
    if len(content) < size:
        raise EOFError
    return content
