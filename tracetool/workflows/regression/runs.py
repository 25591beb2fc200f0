"""Each trace on each device, with as many at once as there are seats."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from tracetool.devices.base import Device, DeviceInfo, RunOptions
from tracetool.devices.select import open_device
from tracetool.errors import TraceError, TracetoolError
from tracetool.trace.model import Trace
from tracetool.trace.reader import open_trace
from tracetool.verdict.compare import CompareOptions
from tracetool.verdict.results import Result, Verdict
from tracetool.workflows.changes import Changes, with_changes
from tracetool.workflows.replay import replay
from tracetool.workflows.selection import Progress, select


@dataclass(frozen=True)
class ReplayJob:
    """What is done with each trace."""

    dispatches: Sequence[int | slice] | None = None
    run: RunOptions = field(default_factory=RunOptions)
    comparison: CompareOptions = field(default_factory=CompareOptions)
    repeat: int = 1
    changes: Changes = field(default_factory=Changes)

    def open(self, path: Path) -> Trace:
        trace = open_trace(path)
        select(trace, self.dispatches)
        return with_changes(trace, self.changes, self.dispatches)

    def __call__(self, trace: Trace, device: Device, progress: Progress | None = None) -> Result:
        return replay(
            trace,
            device,
            dispatches=self.dispatches,
            run=self.run,
            comparison=self.comparison,
            repeat=self.repeat,
            progress=progress,
        )


class Seat(Protocol):
    """A place where one trace runs at a time."""

    @property
    def label(self) -> str:
        """Seats with one label have the same device and driver, and share the traces."""

    @property
    def spec(self) -> str | None: ...

    @property
    def info(self) -> DeviceInfo: ...

    def replay(self, trace: Trace, job: ReplayJob, progress: Progress | None) -> Result: ...


@dataclass(frozen=True)
class LocalSeat:
    spec: str | None
    device: Device
    label: str = ""

    @property
    def info(self) -> DeviceInfo:
        return self.device.info

    def replay(self, trace: Trace, job: ReplayJob, progress: Progress | None) -> Result:
        return job(trace, self.device, progress)


@dataclass(frozen=True)
class TraceRun:
    trace: str
    seat: Seat
    result: Result
    seconds: float
    error: str = ""
    """Why the trace cannot be read. The result is then empty."""

    @property
    def device(self) -> str:
        return self.seat.label or self.seat.info.name

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict


@contextmanager
def local_seats(spec: str | None, first: Device, count: int) -> Iterator[list[Seat]]:
    """`first` is open already. Each further seat is another process of the same driver."""
    with ExitStack() as stack:
        others = [stack.enter_context(open_device(spec)) for _ in range(count - 1)]
        yield [LocalSeat(spec, device) for device in (first, *others)]


def run_traces(
    paths: Sequence[Path], seats: Sequence[Seat], job: ReplayJob, progress: Progress | None = None
) -> list[TraceRun]:
    """In the order of `paths`, then of the labels. One trace that cannot be read does not stop the others."""
    queues = {seat.label: deque(enumerate(paths)) for seat in seats}
    finished: SimpleQueue[tuple[int, TraceRun] | BaseException] = SimpleQueue()

    def serve(seat: Seat) -> None:
        while True:
            try:
                place, path = queues[seat.label].popleft()
            except IndexError:
                return
            try:
                finished.put((place, run_trace(path, seat, job)))
            except BaseException as error:
                finished.put(error)
                return

    # The work is in the drivers' processes, so threads are enough. Daemons, so that Ctrl-C waits for none.
    for seat in seats:
        threading.Thread(target=serve, args=[seat], daemon=True).start()
    runs = {}
    try:
        for _ in range(len(paths) * len(queues)):
            if isinstance(item := finished.get(), BaseException):
                raise item
            runs[item[0], item[1].seat.label] = item[1]
            if progress:
                progress()
    finally:
        for queue in queues.values():
            queue.clear()
    return [runs[place, label] for place in range(len(paths)) for label in queues]


def run_trace(path: Path, seat: Seat, job: ReplayJob) -> TraceRun:
    started = time.perf_counter()
    try:
        trace = job.open(path)
    except TracetoolError as error:
        return TraceRun(str(path), seat, Result(()), time.perf_counter() - started, str(error))
    try:
        return run_opened(trace, seat, job)
    except TraceError as error:
        return TraceRun(str(path), seat, Result(()), time.perf_counter() - started, f"{path}: {error}")


def run_opened(trace: Trace, seat: Seat, job: ReplayJob, progress: Progress | None = None) -> TraceRun:
    started = time.perf_counter()
    result = seat.replay(trace, job, progress)
    return TraceRun(trace.name, seat, result, time.perf_counter() - started)
