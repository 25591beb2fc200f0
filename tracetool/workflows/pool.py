"""The pool that runs tasks on cores, devices and a fleet, with one rule for each of these:

- Order: results and exceptions come in the order of the items, which are read lazily and a bounded way ahead.
- Progress: the calling thread is told once for each task, when it ends.
- Cancelling: leaving the pool drops the tasks that wait, and ends the processes that the pool started.
- Crashes: a task whose worker dies is run again, and in the end is lost, which says nothing about a trace or a driver.
  A driver's own crash is not such a death: the device reports it as an execution.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tracetool import system
from tracetool.errors import UnsupportedError
from tracetool.workflows.workers import NoWorkerError, ProcessWorker, Worker, WorkerLostError

if TYPE_CHECKING:
    from tracetool.devices.base import Device

Item = TypeVar("Item")
T = TypeVar("T")

# Few, so that a task which takes machines down does not take them all.
ATTEMPTS = 3
# Unfinished tasks for each worker.
_QUEUED = 4

_Task = tuple[Future[Any], Callable[[Worker], Any]]


def default_jobs(tasks: int, *, tasks_per_job: int = 1, memory_per_job: int = 512 << 20) -> int:
    """How many workers fit the usable cores and half of the memory. Each gets `tasks_per_job`, to repay its start."""
    by_memory = min(system.memory_limits()) // 2 // memory_per_job
    return max(1, min(tasks // tasks_per_job, by_memory, *system.core_limits()))


class Pool:
    """Use it in a `with` block. A pool of one worker runs each task in the calling thread, when it is asked for."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = workers
        self._queues: dict[str, SimpleQueue[_Task | None]] = {worker.label: SimpleQueue() for worker in workers}
        self._is_closed = False
        # Daemons, so that Ctrl-C does not wait for a driver that hangs.
        served = workers if len(workers) > 1 else []
        self._threads = [threading.Thread(target=self._serve, args=[worker], daemon=True) for worker in served]
        for thread in self._threads:
            thread.start()

    @classmethod
    def of_threads(cls, jobs: int) -> Self:
        """A pool for tasks that wait for a subprocess, such as a compiler."""
        return cls([Worker() for _ in range(max(jobs, 1))])

    @classmethod
    def of_processes(cls, jobs: int) -> Self:
        """A pool for tasks that need the interpreter. They and their results are pickled. One job: this process."""
        return cls([ProcessWorker() for _ in range(jobs)] if jobs > 1 else [Worker()])

    @classmethod
    def of_devices(cls, devices: "Iterable[Device]") -> Self:
        """Each task is called as `function(item, device)`, and has that device to itself. The caller closes them."""
        return cls([Worker(device) for device in devices])

    def map(
        self,
        function: Callable[..., T],
        items: Iterable[Item],
        *,
        lost: Callable[[Item, str], T] | None = None,
        progress: Callable[[], object] | None = None,
        label: Callable[[Item], str] | None = None,
        ahead: int = 4,
    ) -> Iterator[T]:
        """Yields `function(item)` for each item.

        `lost(item, reason)` makes the result of a task that no worker survived; without it, that is UnsupportedError.
        `label(item)` names the workers that may take an item. `ahead` is how many results for each worker may wait
        for an earlier one. Where results are small, more of them keep the workers busy behind a slow task.
        """
        progress = progress or (lambda: None)
        if not self._threads:
            for item in items:
                result = self._attempt(function, item, lost, self.workers[0])
                progress()
                yield result
            return
        queues = self._queues
        futures = (
            _submit(
                queues[label(item) if label else self.workers[0].label], partial(self._attempt, function, item, lost)
            )
            for item in items
        )
        yield from _in_order(futures, _QUEUED * len(self.workers), ahead * len(self.workers), progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_closed = True
        for worker in self.workers:
            worker.cancel()
            self._queues[worker.label].put(None)
        # A task in a thread cannot be interrupted. It is waited for, so that the caller's devices are free again,
        # unless the program is ending.
        if kind not in (KeyboardInterrupt, SystemExit):
            for thread in self._threads:
                thread.join()

    def _serve(self, worker: Worker) -> None:
        while task := self._queues[worker.label].get():
            future, run = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(run(worker))
                except BaseException as error:
                    future.set_exception(error)
            del task, future, run  # An idle worker must not keep a large item or result alive.

    def _attempt(
        self, function: Callable[..., T], item: Item, lost: Callable[[Item, str], T] | None, worker: Worker
    ) -> T:
        reason = "the pool was closed"
        for _ in range(ATTEMPTS):
            if self._is_closed:
                break
            try:
                return worker.run(function, item)
            except NoWorkerError as error:
                reason = str(error)
                break
            except WorkerLostError as error:
                reason = f"{ATTEMPTS} workers died while they ran this; the last {error}"
        if lost is None:
            raise UnsupportedError(reason)
        return lost(item, reason)


def _submit(queue: SimpleQueue[_Task | None], run: Callable[[Worker], T]) -> Future[T]:
    future: Future[T] = Future()
    queue.put((future, run))
    return future


def _in_order(
    futures: Iterator[Future[T]], most_unfinished: int, most_pending: int, progress: Callable[[], object]
) -> Iterator[T]:
    pending: deque[Future[T]] = deque()
    ended: SimpleQueue[Future[T]] = SimpleQueue()
    reported: set[Future[T]] = set()
    try:
        while True:
            has_room = len(pending) < most_pending and len(pending) - len(reported) < most_unfinished
            # Making an item can take long, so whatever has ended is dealt with first.
            if has_room and ended.empty() and (future := _next_future(futures)):
                pending.append(future)
                future.add_done_callback(ended.put)
                continue
            if not pending:
                return
            reported.add(system.take(ended))
            progress()
            while pending and pending[0] in reported:
                reported.remove(pending[0])
                yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _next_future(futures: Iterator[Future[T]]) -> Future[T] | None:
    """An item that cannot be made raises in its turn, after the results before it, as it does with one worker."""
    try:
        return next(futures, None)
    except Exception as error:
        failed: Future[T] = Future()
        failed.set_exception(error)
        return failed
