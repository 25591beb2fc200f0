"""From one call, as the layer describes it, to a Dispatch whose memories are still in the application."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tracetool.capture import protocol
from tracetool.capture.regions import Region, Span, bound_spans, buffers_in, merge
from tracetool.capture.rounds import Rounds
from tracetool.trace.addresses import pointer_slots
from tracetool.trace.data import Bytes, Data, InMemory, Zeros
from tracetool.trace.model import Buffer, Dispatch, Memory


class Live(Data):
    """A region of the application's memory. Reading it is right only while the batch stands before the dispatch."""

    def __init__(self, region: Region, rounds: Rounds) -> None:
        self.region, self._rounds = region, rounds
        self.size = region.size

    def read_into(self, out: Bytes) -> None:
        self._rounds.read_into(self.region, out)


def lay_out(
    bare: Dispatch, call: protocol.Call, buffers: Mapping[int, protocol.LiveBuffer], rounds: Rounds
) -> Dispatch:
    """Adds push constants, buffers and memories. Raises UnsupportedError if they cannot be recorded."""
    assert bare.kernel
    reflection = bare.kernel.reflection
    size = reflection.push_constant_size
    bare = replace(bare, push_constants=call.push_constants[:size].ljust(size, b"\0"))
    spans = bound_spans(call.descriptors, buffers)
    if reflection.reads_addresses or reflection.writes_addresses:
        # Offer every buffer that has an address, and keep those that the shader's pointers lead to.
        addressed = [buffer for buffer in buffers.values() if buffer.address and not buffer.refusal]
        offered = merge(spans + [Span.of(buffer, 0, buffer.size) for buffer in addressed])
        reached = {slot.memory for slot in pointer_slots(_with_regions(bare, call, offered, rounds))}
        spans += [span for index in reached for span in offered[index].spans if not span.descriptor]
    return _with_regions(bare, call, merge(spans), rounds)


def indirect_groups(call: protocol.Call, buffer: protocol.LiveBuffer, rounds: Rounds) -> tuple[int, int, int]:
    [region] = merge([Span.of(buffer, call.indirect_offset, 12)])
    x, y, z = Live(region, rounds).read().view("<u4").tolist()
    return x, y, z


def _with_regions(bare: Dispatch, call: protocol.Call, regions: Sequence[Region], rounds: Rounds) -> Dispatch:
    assert bare.kernel
    memories = [Memory(Live(region, rounds), address=region.address) for region in regions]
    buffers = buffers_in(regions)
    for each in call.descriptors:
        if not each.buffer:
            buffers.append(Buffer(each.set, each.binding, len(memories), 0, len(each.inline), each.element))
            memories.append(Memory(InMemory(each.inline) if each.inline else Zeros(0)))
    bound = {(buffer.set, buffer.binding) for buffer in buffers}
    for resource in bare.kernel.reflection.resources:
        if resource.count == 1 and (resource.set, resource.binding) not in bound:
            # As in a partially bound set. The shader must not use it, so a null descriptor serves.
            buffers.append(Buffer(resource.set, resource.binding, len(memories), 0, 0))
            memories.append(Memory(Zeros(0)))
    buffers.sort(key=lambda buffer: (buffer.set, buffer.binding, buffer.element))
    return replace(bare, memories=tuple(memories), buffers=tuple(buffers))
