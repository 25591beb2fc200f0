"""Connects to a Dask cluster, and runs work on the devices that its workers offer."""

import operator
import pickle
import pkgutil
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

from tracetool.devices.base import Device, DeviceInfo
from tracetool.devices.versions import is_called
from tracetool.errors import TraceError, TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.data import Data
from tracetool.trace.model import Dispatch, Trace
from tracetool.workflows.fleet.session import DEVICES_VARIABLE, Greeting, OfferedDevice, Session
from tracetool.workflows.fleet.shipping import Outbox, pack
from tracetool.workflows.pool import Pool
from tracetool.workflows.workers import NoWorkerError, WorkerLostError

T = TypeVar("T")

# Dask's nanny restarts a worker in a few seconds.
REPLACEMENT_WAIT = 20.0
_CONNECT_TIMEOUT = 10
_POLL_SECONDS = 0.5
_MOST_GREETINGS = 32
_NOT_SENT = Dispatch(None, (0, 0, 0), unsupported="it was not sent")


class _Connection:
    """A session on one worker. Its tasks are pinned there, and Dask would let them wait for ever once it has gone."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self.address = address
        self._token: str | None = None
        self._outbox = Outbox()
        self._sending = threading.Lock()
        session_class = self._submit(pkgutil.resolve_name, f"{Session.__module__}:{Session.__name__}")
        self._session = self._submit(operator.call, session_class)
        self.greeting: Greeting = self._call("greet")
        self._token = self.greeting.token

    def run(self, spec: str, packed: bytes, needed: list[Data], is_fresh: bool) -> Any:
        with self._sending:
            for frames in self._outbox.parcels(needed):
                self._call("receive", frames)
        return self._call("run", spec, packed, is_fresh)

    def _submit(self, *task: object) -> Any:
        return self._client.submit(*task, workers=[self.address], pure=False)

    def _call(self, method: str, *arguments: object) -> Any:
        from distributed import KilledWorker

        future = self._submit(operator.call, self._session, self._token, method, pickle.dumps(arguments))
        while True:
            try:
                answer = pickle.loads(future.result(_POLL_SECONDS))
            except TimeoutError:
                if self.address not in self._client.nthreads():
                    raise WorkerLostError from None
            except (KilledWorker, CancelledError):
                raise WorkerLostError from None
            else:
                if isinstance(answer, Exception):
                    raise answer
                return answer


@dataclass(eq=False)
class _Slot:
    """One device of one worker."""

    connection: _Connection
    device: OfferedDevice
    is_busy: bool = False


class Fleet:
    """The workers of a scheduler. It is safe to call from several threads, and listens on no port."""

    def __init__(self, address: str, device: str | None = None, warn: Callable[[str], object] = print) -> None:
        """`device` picks some of the offered devices, as a heading in a file of known failures does."""
        self._client = _connect(address)
        self._device = device
        self._warn = warn
        self._slots: list[_Slot] = []
        self._greeted: set[str] = set()
        self._given_up: set[str] = set()
        self._lock = threading.Lock()
        self.problems: list[str] = []
        """Devices that a worker should have offered, and could not."""
        try:
            unwanted = self._greet_new_workers()
            if not self._slots:
                raise TracetoolError(_nothing_offered(address, device, unwanted, self._greeted))
        except BaseException:
            self.close()
            raise
        devices = sorted((slot.device for slot in self._slots), key=lambda device: device.label)
        self.hosts = [FleetHost(self, each.spec, each.label, each.info) for each in devices]
        """One for each device of each worker."""

    def call(self, label: str, work: Callable[..., T], is_fresh: bool) -> T:
        """Runs `work(device)` on a free worker that offers `label`."""
        packed, needed = pack(work)
        slot = self._take(label)
        address = slot.connection.address
        try:
            result: T = slot.connection.run(slot.device.spec, packed, needed, is_fresh)
        except WorkerLostError:
            self._drop(slot.connection)
            raise WorkerLostError(f"was {address}") from None
        except TraceError:
            raise
        except Exception as error:
            raise NoWorkerError(f"the worker {address} failed: {error}") from error
        finally:
            slot.is_busy = False
        return result

    def close(self) -> None:
        self._warn = lambda _: None  # To calls that are still waiting, closing looks like a worker's death.
        self._client.close()

    def _take(self, label: str) -> _Slot:
        deadline = None
        while self._client.status == "running":
            with self._lock:
                slots = [slot for slot in self._slots if slot.device.label == label]
                if free := next((slot for slot in slots if not slot.is_busy), None):
                    free.is_busy = True
                    return free
            deadline = None if slots else deadline or time.monotonic() + REPLACEMENT_WAIT
            if deadline and (label in self._given_up or time.monotonic() > deadline):
                self._given_up.add(label)
                raise NoWorkerError(f"the last worker with {label} has died, and none came in its place")
            time.sleep(_POLL_SECONDS)
            try:
                self._greet_new_workers()
            except OSError:
                break
        raise NoWorkerError("the scheduler has gone")

    def _drop(self, connection: _Connection) -> None:
        with self._lock:
            if any(slot.connection is connection for slot in self._slots):
                self._warn(f"The worker {connection.address} has died")
                self._slots = [slot for slot in self._slots if slot.connection is not connection]
                self._greeted.discard(connection.address)

    def _greet_new_workers(self) -> list[OfferedDevice]:
        """Opens a session on each worker that has none. Returns the devices that were not wanted."""
        with self._lock:
            addresses = sorted(set(self._client.nthreads()) - self._greeted)
            self._greeted.update(addresses)
            with Pool.of_threads(min(len(addresses), _MOST_GREETINGS)) as pool:
                connections = list(filter(None, pool.map(self._greet, addresses)))
            slots = [_Slot(each, device) for each in connections for device in each.greeting.devices]
            self._slots += [slot for slot in slots if self._is_wanted(slot.device)]
            return [slot.device for slot in slots if not self._is_wanted(slot.device)]

    def _is_wanted(self, device: OfferedDevice) -> bool:
        return self._device in (None, device.label) or is_called(self._device or "", device.spec, device.info)

    def _greet(self, address: str) -> _Connection | None:
        try:
            connection = _Connection(self._client, address)
        except ModuleNotFoundError as error:
            self._warn(f"The worker {address} is left out: {error}")
            return None
        except Exception as error:  # Whatever was raised on the worker.
            self._report(address, "it died" if isinstance(error, WorkerLostError) else repr(error))
            return None
        if connection.greeting.version != version("tracetool"):
            self._report(address, f"it has tracetool {connection.greeting.version}, not {version('tracetool')}")
            return None
        for problem in connection.greeting.problems:
            self._report(address, problem)
        return connection

    def _report(self, address: str, problem: str) -> None:
        self.problems.append(f"the worker {address} cannot offer a device: {problem}")
        self._warn(self.problems[-1])


@dataclass
class FleetHost:
    """A device on whichever worker that offers it is free."""

    fleet: Fleet
    spec: str | None
    label: str
    info: DeviceInfo

    def call(
        self, work: Callable[[Trace, Device], T], trace: Trace, indices: Iterable[int] | None, *, is_fresh: bool = False
    ) -> T:
        """`is_fresh`: in a new process of the driver, without a shader cache."""
        return self.fleet.call(self.label, partial(work, _excerpt(trace, indices)), is_fresh)


def _excerpt(trace: Trace, indices: Iterable[int] | None) -> Trace:
    """Copies what a worker needs out of the store. The other dispatches keep their indices, and their data stays."""
    if indices is None or trace.has_placeholders:
        timeline = trace.timeline and replace(trace.timeline, events=tuple(trace.timeline.events))
        return replace(trace, dispatches=tuple(trace.dispatches), timeline=timeline)
    sent = [_NOT_SENT] * len(trace.dispatches)
    for index in indices:
        sent[index] = trace.dispatches[index]
    return replace(trace, dispatches=sent, timeline=None)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise TracetoolError("--scheduler needs Dask: pip install 'tracetool[fleet]'") from None
    # Given no address, Dask would start a cluster of its own, and listen.
    if not address.strip():
        raise TracetoolError("--scheduler takes an address, such as tcp://lab:8786")
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False, name="tracetool")  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise TracetoolError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _nothing_offered(address: str, device: str | None, unwanted: list[OfferedDevice], workers: set[str]) -> str:
    if unwanted:
        labels = ", ".join(sorted({each.label for each in unwanted}))
        return f"--device {device} is none of the fleet's devices ({labels})"
    if workers:
        return f"no worker of {address} offers a device; {DEVICES_VARIABLE} on a worker names some, such as lavapipe"
    return f"the scheduler at {address} has no workers"
