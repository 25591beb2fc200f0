"""The kinds of worker in a pool: a thread, which may hold a device here or on a fleet, and a process."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Protocol, TypeVar, cast

from tracetool import system
from tracetool.errors import InternalError
from tracetool.frame_stack import in_one_block
from tracetool.lazy_dataclass import dataclass

if TYPE_CHECKING:
    from tracetool.devices.base import Device, DeviceInfo
    from tracetool.trace.model import Trace

T = TypeVar("T")

_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class WorkerLostError(Exception):
    """A worker died, and the task may run again. The message continues "the worker ...", as in "was killed"."""


class NoWorkerError(Exception):
    """No worker can run the task, so another attempt is of no use. The message says why."""


class Worker:
    """Runs one task at a time in a thread of this process, and passes it the resources that the worker holds."""

    def __init__(self, *resources: object, label: str = "") -> None:
        """Workers with the same label can stand in for each other."""
        self._resources = resources
        self.label = label

    def run(self, function: Callable[..., T], item: object) -> T:
        return function(item, *self._resources)

    def cancel(self) -> None:
        """Called from another thread when the pool closes: ends whatever the worker started."""


class DeviceHost(Protocol):
    """The place where a device runs a trace: this machine, or a fleet."""

    spec: str | None
    """What opens the device there, as `--device` takes it."""
    label: str
    """On a fleet: the same for every worker that has this device and driver. Otherwise empty."""

    @property
    def info(self) -> "DeviceInfo": ...

    def call(self, work: "Callable[[Trace, Device], T]", trace: "Trace", indices: Iterable[int] | None) -> T:
        """Runs `work`, which needs these dispatches or else the whole run. A fleet may raise WorkerLostError."""


@dataclass
class LocalHost:
    spec: str | None
    device: "Device"
    label: str = ""

    @property
    def info(self) -> "DeviceInfo":
        return self.device.info

    def call(self, work: "Callable[[Trace, Device], T]", trace: "Trace", indices: Iterable[int] | None) -> T:
        return work(trace, self.device)


class ProcessWorker(Worker):
    """A Python process, started for the first task and again after a death.

    Unlike those of `multiprocessing`, it does not import the user's main module, and its death spoils no other task.
    """

    def __init__(self, label: str = "") -> None:
        super().__init__(label=label)
        self._process: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False
        self._lock = threading.Lock()

    def run(self, function: Callable[..., T], item: object) -> T:
        task = pickle.dumps((function, item), pickle.HIGHEST_PROTOCOL)
        with self._lock:
            if self._is_cancelled:
                raise NoWorkerError("the pool was closed")
            process = self._process = self._process or _start_process()
        try:
            _send(cast(IO[bytes], process.stdin), task)
            answer = pickle.load(cast(IO[bytes], process.stdout))
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            self._stop()
            if process.returncode > 0 and not system.cause_of_death(process.returncode):
                raise WorkerLostError(f"exited with status {process.returncode}") from None
            raise WorkerLostError("was killed, perhaps for want of memory; try fewer --jobs") from None
        result, error = pickle.loads(answer)
        if error:
            raise error
        return cast(T, result)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._stop()

    def _stop(self) -> None:
        with self._lock, suppress(OSError):
            if process := self._process:
                self._process = None
                with process:  # Closes its pipes, and waits for it.
                    process.kill()


def _start_process() -> "subprocess.Popen[bytes]":
    # The pool fills the cores, so BLAS must not. The process leaves Ctrl-C to its parent.
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    command, pipe = [sys.executable, "-P", "-c", _BOOT, *map(str, sys.path)], subprocess.PIPE
    try:
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, **system.APART_FROM_TERMINAL)
    except OSError as error:
        raise WorkerLostError(f"did not start: {error.strerror}; try fewer --jobs") from None


def _send(stream: IO[bytes], message: bytes) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def serve() -> None:
    """The main function of a worker's process. It ends when its stdin closes, so it never outlives its parent."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a task prints must not be read as an answer.
    gc.set_threshold(200_000, 20, 20)  # As in the command line.
    tasks: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(requests))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    with suppress(BrokenPipeError):
        while True:
            _send(answers, in_one_block(lambda: _answer(tasks.get())))


def _answer(task: bytes) -> bytes:
    try:
        function, item = pickle.loads(task)
        return pickle.dumps((function(item), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        error.add_note(f"In a worker's process:\n{traceback.format_exc()}")
        try:
            pickle.loads(answer := pickle.dumps((None, error)))
        except Exception:  # Not every exception survives pickling.
            return pickle.dumps((None, InternalError(repr(error))))
        return answer
