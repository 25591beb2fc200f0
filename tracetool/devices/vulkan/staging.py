"""Lays out one job's memories for upload, and collects its outputs.

Every job runs in the same device-local work area. Its block of small inputs and outputs is copied there just before
its dispatch, and its outputs are copied away just after, so the other jobs of a batch cannot touch them.
"""

from collections.abc import Mapping

from tracetool.devices.vulkan.chunk_cache import ChunkCache
from tracetool.devices.vulkan.jobs import Job, converts_matrices, resident_inputs, uses_addresses
from tracetool.devices.vulkan.layout_conversion import OptimalLayouts
from tracetool.devices.vulkan.logical import LogicalDevice
from tracetool.devices.vulkan.memory import Allocation, padded
from tracetool.devices.vulkan.pipelines import NULL_RANGE, Range
from tracetool.devices.vulkan.placement import ALIGNMENT, Placement, natural_shifts, place
from tracetool.devices.vulkan.resident import Key, Residents
from tracetool.trace.data import Bytes, Data, InMemory, same_bytes
from tracetool.trace.model import Dispatch

HOLE_SIZE = 1024
"""A block starts with zeros, which stand in for the descriptors that a partially bound array lacks."""


class Staged:
    def __init__(self, job: Job, device: LogicalDevice) -> None:
        self.job = job
        self.dispatch = dispatch = job.dispatch
        self.commands = job, *job.followers
        """Once `fill` has run, the dispatch and the commands have this device's addresses and layouts."""
        self._device = device
        self._layouts: OptimalLayouts | None = None
        self.residents: dict[int, Key] = {}
        self._offsets: dict[int, int] = {}
        self._copies: dict[tuple[int, int, int], tuple[int, int, slice]] = {}
        self.addresses: dict[int, int] = {}
        self.size = self.outputs_start = 0
        """Of the block, whose last part is the outputs. A job that runs no group has none."""
        self.has_images = any(
            each.dispatch.kernel and each.dispatch.kernel.reflection.has_images for each in job.members
        )
        self.runs = all(dispatch.groups)
        if not self.runs:
            return

        assert dispatch.kernel
        if job.followers:
            shifts, copied = Placement(natural_shifts(dispatch), [])
        else:
            shifts, copied = place(device.capabilities, dispatch, dispatch.kernel)
            for index, data in resident_inputs(dispatch, job.outputs).items():
                self.residents[index] = Key(device, data.key, data.size, shifts[index])
        self.size = HOLE_SIZE
        for buffer in copied:
            offset = self._take(0, buffer.size)
            self._copies[buffer.set, buffer.binding, buffer.element] = offset, buffer.memory, buffer.range
        self._lay_out([index for index in range(len(shifts)) if index not in self.residents], shifts)
        first_output = min((self._offsets[index] for index in job.outputs), default=self.size)
        self.outputs_start = first_output - first_output % ALIGNMENT

    def _lay_out(self, indices: list[int], shifts: list[int]) -> None:
        """Memories that touch in the recording touch here too: a pointer to where they meet may be meant for either."""
        memories, outputs = self.dispatch.memories, self.job.outputs
        end, end_address = 0, None
        addressed = {index: address for index in indices if (address := memories[index].address) is not None}
        others = sorted((index for index in indices if index not in addressed), key=lambda index: index in outputs)
        for index in sorted(addressed, key=addressed.__getitem__) + others:
            memory = memories[index]
            if memory.address is not None and memory.address == end_address:
                self.size = end - shifts[index]
            self._offsets[index] = self._take(shifts[index], memory.size)
            end = self._offsets[index] + memory.size
            end_address = None if memory.address is None else memory.address + memory.size

    @property
    def outputs_size(self) -> int:
        return self.size - self.outputs_start

    def fill(self, block: Bytes, work: Allocation, cache: ChunkCache) -> None:
        job, self._block = self.job, block
        if self.runs and any(uses_addresses(member.dispatch) for member in job.members):
            from tracetool.trace.addresses import relocate

            memories, base = job.dispatch.memories, work.address + work.start
            self.addresses = {n: base + at for n, at in self._offsets.items() if memories[n].address is not None}
            followers = (
                each._replace(dispatch=relocate(each.dispatch, self.addresses)) if isinstance(each, Job) else each
                for each in job.followers
            )
            job = job._replace(dispatch=relocate(job.dispatch, self.addresses), followers=tuple(followers))
        if self.runs and converts_matrices(job.dispatch):
            self._layouts = OptimalLayouts(self._device, job.dispatch)
            job = job._replace(dispatch=self._layouts.dispatch)
        self.dispatch, self.commands = job.dispatch, (job, *job.followers)

        memories = self.dispatch.memories
        end = 0
        for offset, index, part in self._copies.values():
            block[end:offset] = 0
            end = offset + part.stop - part.start
            block[offset:end] = memories[index].before.read()[part]
        for index, offset in self._offsets.items():
            block[end:offset] = 0
            end = offset + memories[index].size
            cache.read_into(memories[index].before, block[offset:end], keep=index in job.outputs)
        block[end:] = 0

    def range_of(self, work: Allocation, memory: int, offset: int, size: int) -> Range:
        return Range(work.buffer, work.start + self._offsets[memory] + offset, size)

    def ranges(self, dispatch: Dispatch, work: Allocation, residents: Residents) -> dict[tuple[int, int, int], Range]:
        """Where each descriptor of the dispatch or of a follower lies, by set, binding and element."""
        ranges = {}
        for buffer in dispatch.buffers:
            name = buffer.set, buffer.binding, buffer.element
            if not buffer.size:
                ranges[name] = NULL_RANGE
            elif name in self._copies:
                ranges[name] = Range(work.buffer, work.start + self._copies[name][0], buffer.size)
            elif key := self.residents.get(buffer.memory):
                slab, offset = residents.place_of(key)
                ranges[name] = Range(slab.buffer, offset + key.shift + buffer.offset, buffer.size)
            else:
                ranges[name] = self.range_of(work, buffer.memory, buffer.offset, buffer.size)
        return ranges

    def collect(self, downloaded: Bytes, cache: ChunkCache) -> dict[int, Data | None]:
        """The outputs, from the block's last part. None for those that equal their recording."""
        memories = self.job.dispatch.memories
        contents = {}
        for index in self.job.outputs:
            if self.runs:
                start = self._offsets[index] - self.outputs_start
                contents[index] = downloaded[start : start + memories[index].size]
            else:
                contents[index] = memories[index].before.read()
        if self._layouts:
            contents = {index: self._layouts.restored(index, content) for index, content in contents.items()}
        if self.addresses:
            contents = self._with_recorded_addresses(contents)

        return {
            index: None if self._is_recorded(index, content, cache) else InMemory(content.copy())
            for index, content in contents.items()
        }

    def _is_recorded(self, index: int, content: Bytes, cache: ChunkCache) -> bool:
        if (after := self.job.dispatch.memories[index].after) is None:
            return False
        if self.runs:
            before, uploaded = self.dispatch.memories[index].before, self._block[self._offsets[index] :]
            if (is_recorded := cache.is_recorded(content, after, before, uploaded)) is not None:
                return is_recorded
        return same_bytes(content, after.read())

    def _with_recorded_addresses(self, contents: Mapping[int, Bytes]) -> dict[int, Bytes]:
        from tracetool.trace.addresses import restore_outputs

        written = {index: InMemory(content) for index, content in contents.items()}
        restored = restore_outputs(self.job.dispatch, self.addresses, written)
        return {index: data.read() for index, data in restored.items()}

    def _take(self, shift: int, size: int) -> int:
        offset = self.size + shift
        self.size += padded(shift, size)
        return offset
