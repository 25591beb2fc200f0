"""Runs jobs in the driver's process, many to a submit where that is safe."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING, Any

from tracetool.devices.vulkan.api import Handle, OutOfMemoryError
from tracetool.devices.vulkan.barriers import record_barrier
from tracetool.devices.vulkan.chunk_cache import ChunkCache
from tracetool.devices.vulkan.jobs import Done, Job, Outcome
from tracetool.devices.vulkan.logical import LogicalDevice, LogicalDevices
from tracetool.devices.vulkan.memory import Allocation, Scratch
from tracetool.devices.vulkan.pipelines import Pipeline, Pipelines, Range
from tracetool.devices.vulkan.protocol import Kind
from tracetool.devices.vulkan.resident import PREFETCHED, SMALLEST_BUDGET, Key, Residents
from tracetool.devices.vulkan.staging import HOLE_SIZE, Staged
from tracetool.devices.vulkan.timer import Timer
from tracetool.errors import TracetoolError, UnsupportedError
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

    def __init__(self, device: LogicalDevice) -> None:
        self.device = device
        self.pipelines = Pipelines(device)
        self.work = Scratch(device, "shader")
        self.upload = Scratch(device, "upload")
        self.download = Scratch(device, "download")
        self.seconds_per_group: dict[object, float] = {}
        """Estimates, by kernel. A kernel without one runs alone, so a crash in its compilation is its own."""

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


class Runner:
    def __init__(self, devices: LogicalDevices, send: Callable[[Kind, Any], None]) -> None:
        self._devices = devices
        self._send = send
        self._residents = Residents()
        self._cache = ChunkCache()
        self._contexts: dict[LogicalDevice, _Context] = {}

    def run(self, jobs: Iterable[Job]) -> None:
        """Sends an outcome for each job, in order."""
        waiting = deque(jobs)
        while waiting:
            try:
                context = self._context(waiting[0])
            except UnsupportedError as error:
                waiting.popleft()
                self._send(Kind.RESULTS, [error])
                continue
            if waiting[0].plan.compile_only:
                self._compile(context, waiting.popleft())
            else:
                self._run_batch(context, self._take_batch(context, waiting))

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
            self._contexts[device] = _Context(device)
            device.on_close(lambda: self._contexts.pop(device))
            device.on_close(lambda: self._residents.clear(device))
        for other in self._contexts.values():
            if other.device is not device:
                other.free_scratch(larger_than=2 * BATCH_UPLOAD)
        return self._contexts[device]

    def _take_batch(self, context: _Context, waiting: deque[Job]) -> list[Staged]:
        batch: list[Staged] = []
        keys: set[Key] = set()
        seconds, upload, resident = 0.0, 0, 0
        while waiting and len(batch) < BATCH_JOBS:
            job, needs = waiting[0], context.device.needs
            if (
                job.plan.compile_only
                or job.plan.needs.robustness != needs.robustness
                or not needs.covers(job.plan.needs)
            ):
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
            waiting.popleft()
        return batch

    def _run_batch(self, context: _Context, batch: list[Staged], *, is_retry: bool = False) -> None:
        try:
            outcomes = self._attempt(context, batch)
        except (OutOfMemoryError, MemoryError) as error:
            self._release()
            if len(batch) == 1 and is_retry:
                outcomes = [UnsupportedError(f"the device has too little memory for the dispatch: {error}")]
            else:
                outcomes = [None] * len(batch)
        except TracetoolError as error:
            outcomes = [error] if len(batch) == 1 else [None] * len(batch)

        ready: list[Outcome] = []
        for staged, outcome in zip(batch, outcomes, strict=True):
            if outcome is not None:
                ready.append(outcome)
                continue
            if ready:
                self._send(Kind.RESULTS, ready)
                ready = []
            self._residents.forget(staged.residents.values())
            self._run_batch(context, [staged], is_retry=len(batch) == 1)
        if ready:
            self._send(Kind.RESULTS, ready)

    def _attempt(self, context: _Context, batch: list[Staged]) -> list[Outcome | None]:
        """None for a job that has to run again, alone and on fresh inputs."""
        inputs = {key: each.job.dispatch.memories[n].before for each in batch for n, key in each.residents.items()}
        missing = [key for key in inputs if key not in self._residents]
        try:
            self._residents.reserve(inputs)
            download = self._execute(context, batch, {key: inputs[key] for key in missing})
        except BaseException:
            self._residents.forget(missing)
            raise

        starts = accumulate((staged.outputs_size for staged in batch), initial=0)
        results = []
        for slot, (staged, start) in enumerate(zip(batch, starts, strict=False)):
            timer = context.timer_of(staged)
            outputs = staged.collect(download.bytes[start:], self._cache)
            results.append(Done(outputs, timer.seconds(slot) if timer else None, staged.addresses))
        if any(any(done.outputs.values()) for done in results) and self._cache.served_damage():
            self._cache.clear()
            return [None] * len(batch)
        if len(batch) == 1 and len(missing) == len(inputs):
            return [*results]

        # Another dispatch may have written out of bounds into an input that stays on the device. A result that is not
        # the recording counts if its inputs are still whole: merely running it again would hide a flaky failure.
        suspect_inputs = [
            set(each.residents.values()) if any(done.outputs.values()) else set()
            for each, done in zip(batch, results, strict=True)
        ]
        damaged = {key for key in set().union(*suspect_inputs) if not self._is_intact(context, key)}
        return [None if keys & damaged else done for keys, done in zip(suspect_inputs, results, strict=True)]

    def _execute(self, context: _Context, batch: list[Staged], missing: dict[Key, Data]) -> Allocation:
        """Leaves the jobs' outputs one after another in the allocation that it returns."""
        device = context.device
        work = context.work.reserve(max(staged.size for staged in batch))
        upload = context.upload.reserve(sum(staged.size for staged in batch) + sum(key.room for key in missing))
        download = context.download.reserve(sum(staged.outputs_size for staged in batch))
        source = 0
        with self._cache.reading():
            for key, data in missing.items():
                room = upload.bytes[source : source + key.room]
                room[: key.shift] = room[key.shift + key.size :] = 0
                if not PREFETCHED.take(data, content := room[key.shift : key.shift + key.size]):
                    self._cache.read_into(data, content, keep=False)
                source += key.room
            for staged in batch:
                staged.fill(upload.bytes[source : source + staged.size], work, self._cache)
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
                device.copy(
                    work.buffer, work.start + staged.outputs_start, download.buffer, target, staged.outputs_size
                )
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

    def _is_intact(self, context: _Context, key: Key) -> bool:
        slab, offset = self._residents.place_of(key)
        download = context.download.reserve(key.room)
        context.device.begin()
        context.device.copy(slab.buffer, offset, download.buffer, 0, key.room)
        context.device.finish()
        end = key.shift + key.size
        return InMemory(download.bytes[key.shift : end]).key == key.content and not download.bytes[end : key.room].any()

    def _release(self) -> None:
        self._residents.clear()
        for context in self._contexts.values():
            context.free_scratch()
            context.images.free()


def _update_estimates(seconds_per_group: dict[object, float], batch: list[Staged], seconds: float) -> None:
    if len(seconds_per_group) > _KEPT_ESTIMATES:
        seconds_per_group.clear()
    if len(batch) == 1 and batch[0].runs:
        seconds_per_group[batch[0].job.dispatch.kernel] = seconds / prod(batch[0].dispatch.groups)
    elif seconds > 4 * BATCH_SECONDS:
        for staged in batch:
            seconds_per_group.pop(staged.job.dispatch.kernel, None)
