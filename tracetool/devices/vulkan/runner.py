"""Runs jobs in the driver's process, many to a submit where that is safe."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING, Any

from tracetool.devices.vulkan.api import Handle, OutOfMemoryError
from tracetool.devices.vulkan.barriers import record_barrier
from tracetool.devices.vulkan.chunk_pool import ChunkPool, Room
from tracetool.devices.vulkan.hashing import Hasher, Span
from tracetool.devices.vulkan.jobs import Done, Job, Outcome
from tracetool.devices.vulkan.logical import LogicalDevice, LogicalDevices
from tracetool.devices.vulkan.memory import Allocation, Scratch
from tracetool.devices.vulkan.pipelines import Pipeline, Pipelines, Range
from tracetool.devices.vulkan.protocol import Kind
from tracetool.devices.vulkan.resident import SMALLEST_BUDGET, Key, Residents
from tracetool.devices.vulkan.staging import HOLE_SIZE, Staged
from tracetool.devices.vulkan.timer import Timer
from tracetool.errors import TraceError, TracetoolError, UnsupportedError
from tracetool.trace.data import Data, InMemory

if TYPE_CHECKING:
    from tracetool.devices.vulkan.images import Images

# A batch ends at any of these. Its expected time is short, so that a timeout means a dispatch and not a long batch.
BATCH_JOBS = 128
BATCH_UPLOAD = 30 << 20
BATCH_SECONDS = 0.05
_KEPT_ESTIMATES = 4096


class _Context:
    """A logical device, with the pipelines and scratch memory that its jobs share."""

    def __init__(self, device: LogicalDevice, send: Callable[[Kind, Any], None]) -> None:
        self.device = device
        self.pipelines = Pipelines(device)
        self.work = Scratch(device, "shader")
        self.upload = Scratch(device, "upload")
        self.download = Scratch(device, "download")
        self.hasher = Hasher(device, self.pipelines, self.download, send)
        device.on_close(self.free_pool)
        self.seconds_per_group: dict[object, float] = {}
        """Estimates, by kernel. A kernel without one runs alone, so a crash in its compilation is its own."""

    @cached_property
    def pool(self) -> ChunkPool:
        return ChunkPool(self.device, self.hasher)

    def free_pool(self) -> None:
        if pool := vars(self).pop("pool", None):
            pool.close()

    @cached_property
    def timer(self) -> Timer:
        return Timer(self.device, BATCH_JOBS)

    @cached_property
    def images(self) -> "Images":
        from tracetool.devices.vulkan.images import Images

        return Images(self.device)

    def timer_of(self, staged: Staged) -> Timer | None:
        return self.timer if staged.job.timed and staged.runs and self.device.timestamp_bits else None

    def free_scratch(self, larger_than: int = 0) -> None:
        for scratch in (self.work, self.upload, self.download):
            if scratch.size > larger_than:
                scratch.free()


class _NotFilledError(TracetoolError):
    """The pool gave wrong bytes. The jobs run again without it, which names any damage to the trace."""


class Runner:
    def __init__(self, devices: LogicalDevices, send: Callable[[Kind, Any], None]) -> None:
        self._devices = devices
        self._send = send
        self._residents = Residents()
        self._contexts: dict[LogicalDevice, _Context] = {}
        self._waiting: deque[Job] = deque()
        self._unexpected: deque[Job] = deque()
        """The waiting jobs with pooled memories whose reading has not begun."""

    def add(self, jobs: list[Job]) -> None:
        self._waiting += jobs
        self._unexpected += [job for job in jobs if job.pooled]

    def run_next(self) -> bool:
        """Sends the outcomes of the next few jobs, in order. False if none waits."""
        if not self._waiting:
            self._unexpected.clear()
            return False
        try:
            context = self._context(self._waiting[0])
        except UnsupportedError as error:
            self._pop()
            self._send(Kind.RESULTS, [error])
            return True
        if self._waiting[0].plan.compile_only:
            self._compile(context, self._pop())
        else:
            self._read_ahead()
            self._run_batch(context, self._take_batch(context))
        return True

    def _pop(self) -> Job:
        job = self._waiting.popleft()
        if self._unexpected and self._unexpected[0] is job:
            self._unexpected.popleft()
        return job

    def _read_ahead(self) -> None:
        """For the jobs up to the first whose logical device is yet to be made."""
        while self._unexpected and (device := self._devices.serving(self._unexpected[0].plan.needs)) in self._contexts:
            assert device
            job = self._unexpected.popleft()
            residents = Staged(job, device).residents
            for index in job.pooled:
                data, is_passing = job.blob(index), index in job.passing
                if is_passing or residents[index] not in self._residents:
                    with suppress(TraceError, OutOfMemoryError):  # The job meets it again in its turn.
                        self._contexts[device].pool.expect(data, keep=is_passing, after=job.recorded_blob(index))

    def _compile(self, context: _Context, job: Job) -> None:
        from tracetool.devices.vulkan.executables import compile_job

        self._send(Kind.BUSY, 1)
        outcome: Outcome
        try:
            outcome = Done({}, None, {}, compile_job(context.device, context.pipelines, context.work, job))
        except (OutOfMemoryError, UnsupportedError) as error:
            outcome = UnsupportedError(str(error))
        self._send(Kind.RESULTS, [outcome])

    def _context(self, job: Job) -> _Context:
        device = self._devices.get(job.plan.needs)
        if device not in self._contexts:
            self._contexts[device] = _Context(device, self._send)
            device.on_close(lambda: self._contexts.pop(device))
            device.on_close(lambda: self._residents.clear(device))
        for other in self._contexts.values():
            if other.device is not device:
                other.free_scratch(larger_than=2 * BATCH_UPLOAD)
        return self._contexts[device]

    def _take_batch(self, context: _Context) -> list[Staged]:
        """Passing memories are filled before a batch and collected after it, so their job must be at that end."""
        waiting = self._waiting
        batch: list[Staged] = []
        keys: set[Key] = set()
        seconds, upload, resident = 0.0, 0, 0
        while waiting and len(batch) < BATCH_JOBS:
            job = waiting[0]
            is_served = self._devices.serving(job.plan.needs) is context.device
            if batch and (job.plan.compile_only or job.passing or not is_served):
                break
            staged = Staged(job, context.device)
            estimate = BATCH_SECONDS if job.alone else context.seconds_per_group.get(job.dispatch.kernel, BATCH_SECONDS)
            seconds += estimate * (prod(job.dispatch.groups) or 1)
            upload += staged.size
            for key in set(staged.residents.values()) - keys:
                keys.add(key)
                resident += key.room
                upload += 0 if key in self._residents else key.room
            if batch and (seconds >= BATCH_SECONDS or upload > BATCH_UPLOAD or resident > SMALLEST_BUDGET // 2):
                break
            batch.append(staged)
            self._pop()
            if any(index in job.outputs for index in job.passing):
                break
        return batch

    def _run_batch(self, context: _Context, batch: list[Staged], *, is_retry: bool = False) -> None:
        # What goes wrong with the pool says nothing about a job.
        is_plain = not any(staged.job.pooled for staged in batch)
        outcomes: list[Outcome | None] = [None] * len(batch)
        try:
            outcomes = self._attempt(context, batch)
            if not is_plain:
                context.pool.forget(each.job.blob(index).key for each in batch for index in each.job.pooled)
        except (OutOfMemoryError, MemoryError) as error:
            self._release()
            if len(batch) == 1 and is_retry:
                outcomes = [UnsupportedError(f"the device has too little memory for the dispatch: {error}")]
        except TracetoolError as error:
            context.free_pool()
            if len(batch) == 1 and is_plain:
                outcomes = [error]

        ready: list[Outcome] = []
        for staged, outcome in zip(batch, outcomes, strict=True):
            if outcome is not None:
                ready.append(outcome)
                continue
            if ready:
                self._send(Kind.RESULTS, ready)
                ready = []
            self._residents.forget(staged.residents.values())
            self._run_batch(context, [Staged(staged.job.plain(), context.device)], is_retry=len(batch) == 1)
        if ready:
            self._send(Kind.RESULTS, ready)

    def _attempt(self, context: _Context, batch: list[Staged]) -> list[Outcome | None]:
        """None for a job that has to run again, alone and on fresh inputs."""
        inputs = {key: each.job.dispatch.memories[n].before for each in batch for n, key in each.residents.items()}
        missing = [key for key in inputs if key not in self._residents]
        try:
            self._residents.reserve(inputs)
            work = context.work.reserve(max(staged.layout.work_size for staged in batch))
            uploads = self._fill_from_pool(context, batch, work, {key: inputs[key] for key in missing})
            download = self._execute(context, batch, work, uploads)
        except BaseException:
            self._residents.forget(missing)
            raise

        starts = accumulate((staged.outputs_size for staged in batch), initial=0)
        results = []
        for slot, (staged, start) in enumerate(zip(batch, starts, strict=False)):
            timer = context.timer_of(staged)
            outputs = staged.collect(download.bytes[start:])
            results.append(Done(outputs, timer.seconds(slot) if timer else None, staged.addresses))
        for index, room in batch[0].rooms(work).items():
            if index in batch[0].job.outputs:
                results[0].outputs[index] = context.pool.collect(room, batch[0].job.recorded_blob(index))
        if len(batch) == 1 and len(missing) == len(inputs):
            return [*results]

        # Another dispatch may have written out of bounds into an input that stays on the device. A result that is not
        # the recording counts if its inputs are still whole: merely running it again would hide a flaky failure.
        suspect_inputs = [
            set(each.residents.values()) if any(done.outputs.values()) else set()
            for each, done in zip(batch, results, strict=True)
        ]
        pooled = {each.residents.get(index) for each in batch for index in each.job.pooled}
        damaged = {key for key in set().union(*suspect_inputs) if not self._is_intact(context, key, key in pooled)}
        return [None if keys & damaged else done for keys, done in zip(suspect_inputs, results, strict=True)]

    def _fill_from_pool(
        self, context: _Context, batch: list[Staged], work: Allocation, missing: dict[Key, Data]
    ) -> dict[Key, Data]:
        """Returns the missing inputs that are left to upload."""
        pooled = {key: each.job.blob(n) for each in batch for n, key in each.residents.items() if n in each.job.pooled}
        place_of = self._residents.place_of
        rooms = [Room(pooled[key], *place_of(key), key.shift, keep=False) for key in missing if key in pooled]
        rooms += batch[0].rooms(work).values()
        if rooms and not context.pool.fill(rooms):
            raise _NotFilledError
        return {key: data for key, data in missing.items() if key not in pooled}

    def _execute(
        self, context: _Context, batch: list[Staged], work: Allocation, missing: dict[Key, Data]
    ) -> Allocation:
        """Leaves the outputs of the jobs' blocks one after another in the allocation that it returns."""
        device = context.device
        upload = context.upload.reserve(sum(staged.size for staged in batch) + sum(key.room for key in missing))
        download = context.download.reserve(sum(staged.outputs_size for staged in batch))
        source = 0
        for key, data in missing.items():
            room = upload.bytes[source : source + key.room]
            room[: key.shift] = room[key.shift + key.size :] = 0
            data.read_into(room[key.shift : key.shift + key.size])
            source += key.room
        for staged in batch:
            staged.fill(upload.bytes[source : source + staged.size], work)
            source += staged.size

        self._send(Kind.BUSY, len(batch))
        pipelines = [
            [context.pipelines.get(each.dispatch, each.plan) for each in staged.commands if isinstance(each, Job)]
            for staged in batch
        ]
        pool = context.pipelines.empty_pool([each for own in pipelines for each in own])
        if any(staged.has_images for staged in batch):
            context.images.start_batch()
        device.begin()
        source = target = 0
        for key in missing:
            slab, offset = self._residents.place_of(key)
            device.copy(upload.buffer, source, slab.buffer, offset, key.room)
            source += key.room
        for slot, (staged, own) in enumerate(zip(batch, pipelines, strict=True)):
            if staged.runs:
                device.copy(upload.buffer, source, work.buffer, work.start, staged.size)
                device.barrier()
                self._record(context, staged, iter(own), work, pool, slot)
                device.barrier()
            if staged.outputs_size:
                start = work.start + staged.layout.outputs_start
                device.copy(work.buffer, start, download.buffer, target, staged.outputs_size)
                device.barrier()
            source += staged.size
            target += staged.outputs_size
        started = time.perf_counter()
        device.finish()
        _update_estimates(context.seconds_per_group, batch, time.perf_counter() - started)
        self._send(Kind.IDLE, None)
        return download

    def _record(
        self,
        context: _Context,
        staged: Staged,
        pipelines: Iterator[Pipeline],
        work: Allocation,
        pool: Handle,
        slot: int,
    ) -> None:
        hole = Range(work.buffer, work.start, HOLE_SIZE)
        dispatches = [each.dispatch for each in staged.commands if isinstance(each, Job)]
        ranges = [staged.ranges(each, work, self._residents) for each in dispatches]
        texels = iter(context.images.upload(dispatches, ranges) if staged.has_images else ())
        if timer := context.timer_of(staged):
            timer.start(slot)
        for command in staged.commands:
            if isinstance(command, Job):
                next(pipelines).record(command.dispatch, ranges.pop(0), hole, pool, next(texels, None))
            elif command.ranges is None or staged.has_images:  # A barrier for a buffer's range would miss an image.
                record_barrier(context.device, command.dependency, None)
            else:
                parts = [staged.range_of(work, *each) for each in command.ranges]
                record_barrier(context.device, command.dependency, parts)
        if timer:
            timer.stop(slot)
        if staged.has_images:
            context.images.download()

    def _is_intact(self, context: _Context, key: Key, is_pooled: bool) -> bool:
        slab, offset = self._residents.place_of(key)
        end = key.shift + key.size
        if context.hasher.read(Span(slab, offset + end, key.room - end)).any():
            return False
        span = Span(slab, offset + key.shift, key.size)
        if not is_pooled:
            return InMemory(context.hasher.read(span)).key == key.content
        context.device.begin()
        return context.hasher.finish_and_check([span], [key.content])

    def _release(self) -> None:
        self._residents.clear()
        for context in self._contexts.values():
            context.free_scratch()
            context.free_pool()
            context.images.free()


def _update_estimates(seconds_per_group: dict[object, float], batch: list[Staged], seconds: float) -> None:
    if len(seconds_per_group) > _KEPT_ESTIMATES:
        seconds_per_group.clear()
    expected = sum(seconds_per_group.get(each.job.dispatch.kernel, 0) * prod(each.dispatch.groups) for each in batch)
    if len(batch) == 1 and batch[0].runs:
        seconds_per_group[batch[0].job.dispatch.kernel] = seconds / prod(batch[0].dispatch.groups)
    elif seconds > 4 * BATCH_SECONDS:
        for staged in batch:
            seconds_per_group.pop(staged.job.dispatch.kernel, None)
    elif seconds < expected:
        # The time of a small dispatch alone is mostly that of its submit.
        for kernel in {staged.job.dispatch.kernel for staged in batch} & seconds_per_group.keys():
            seconds_per_group[kernel] *= seconds / expected
