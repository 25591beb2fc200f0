"""The devices of a Dask cluster, and calls on them that outlive a worker."""

import operator
import pickle
import pkgutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self, TypeVar

from tracetool.devices.versions import is_called
from tracetool.errors import TraceError, TracetoolError
from tracetool.trace.data import Data
from tracetool.workflows.fleet.shipping import Outbox, pack
from tracetool.workflows.fleet.worker import DEVICES_VARIABLE, Greeting, Offer, Session, SessionLostError

T = TypeVar("T")

# Dask's nanny restarts a worker in a few seconds.
REPLACEMENT_WAIT = 20.0
_CONNECT_TIMEOUT = 10
_POLL_SECONDS = 0.5
# So that a trace which takes machines down does not take them all.
_ATTEMPTS = 3


class DeviceGoneError(Exception):
    """The work could not be done on any worker. The message says why."""


class _Worker:
    """A session on one worker. Its tasks are pinned there, and Dask would let them wait for ever once it has gone."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self.address = address
        self._token: str | None = None
        self._outbox = Outbox()
        self._sending = threading.Lock()
        self._session = self._submit(
            operator.call, self._submit(pkgutil.resolve_name, f"{Session.__module__}:{Session.__name__}")
        )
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
                    raise SessionLostError from None
            except (KilledWorker, CancelledError):
                raise SessionLostError from None
            else:
                if isinstance(answer, Exception):
                    raise answer
                return answer


@dataclass(eq=False)
class _Place:
    worker: _Worker
    offer: Offer
    is_busy: bool = False


class Fleet:
    """Safe to call from several threads. It only connects out, and listens on nothing."""

    def __init__(self, address: str, device: str | None = None, warn: Callable[[str], object] = print) -> None:
        """`device` picks some of the offered devices, as a heading in a file of known failures does."""
        self._client = _connect(address)
        self._device = device
        self._warn = warn
        self._places: list[_Place] = []
        self._met: set[str] = set()
        self._given_up: set[str] = set()
        self._lock = threading.Lock()
        self._meeting = threading.Lock()
        self.problems: list[str] = []
        """Devices that a worker should have offered, and could not."""
        try:
            others = self._meet_workers()
            if not self._places:
                raise TracetoolError(_nothing_offered(address, device, others, self._met))
        except BaseException:
            self.close()
            raise
        self.offers = sorted((place.offer for place in self._places), key=lambda offer: offer.label)
        """One for each device of each worker."""

    def call(self, label: str, work: Callable[..., T], *, is_fresh: bool = False) -> T:
        """`work(device=...)` on a worker that offers `label`, and on another if that one dies."""
        packed, needed = pack(work)
        for _ in range(_ATTEMPTS):
            place = self._take(label)
            try:
                result: T = place.worker.run(place.offer.spec, packed, needed, is_fresh)
            except SessionLostError:
                self._lose(place.worker)
            except TraceError:
                raise
            except Exception as error:
                raise DeviceGoneError(f"the worker {place.worker.address} failed: {error}") from error
            else:
                return result
            finally:
                place.is_busy = False
        raise DeviceGoneError(f"{_ATTEMPTS} workers died while they ran this trace")

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, label: str) -> _Place:
        deadline = None
        while True:
            with self._lock:
                places = [place for place in self._places if place.offer.label == label]
                if free := next((place for place in places if not place.is_busy), None):
                    free.is_busy = True
                    return free
            deadline = None if places else deadline or time.monotonic() + REPLACEMENT_WAIT
            if self._client.status != "running":
                raise DeviceGoneError("the scheduler has gone")
            if deadline and (label in self._given_up or time.monotonic() > deadline):
                self._given_up.add(label)
                raise DeviceGoneError(f"the last worker with {label} has died, and none came in its place")
            time.sleep(_POLL_SECONDS)
            try:
                self._meet_workers()
            except OSError as error:
                raise DeviceGoneError(f"the scheduler has gone: {error}") from error

    def _lose(self, worker: _Worker) -> None:
        with self._lock:
            if any(place.worker is worker for place in self._places):
                self._warn(f"The worker {worker.address} has died")
                self._places = [place for place in self._places if place.worker is not worker]
                self._met.discard(worker.address)

    def _meet_workers(self) -> list[Offer]:
        """Opens a session on each worker that is new. Returns the offers that were not wanted."""
        with self._meeting, ThreadPoolExecutor(32) as threads:
            addresses = sorted(set(self._client.nthreads()) - self._met)
            self._met.update(addresses)
            workers = [worker for worker in threads.map(self._meet, addresses) if worker]
            places = [_Place(worker, offer) for worker in workers for offer in worker.greeting.offers]
            with self._lock:
                self._places += [place for place in places if self._is_wanted(place.offer)]
            return [place.offer for place in places if not self._is_wanted(place.offer)]

    def _is_wanted(self, offer: Offer) -> bool:
        return self._device in (None, offer.label) or is_called(self._device or "", offer.spec, offer.info)

    def _meet(self, address: str) -> _Worker | None:
        try:
            worker = _Worker(self._client, address)
        except ModuleNotFoundError as error:
            self._warn(f"The worker {address} is left out: {error}")
            return None
        except SessionLostError:
            self._report(address, "it died")
            return None
        except Exception as error:  # Whatever was raised on the worker.
            self._report(address, repr(error))
            return None
        if worker.greeting.version != version("tracetool"):
            self._report(address, f"it has tracetool {worker.greeting.version}, not {version('tracetool')}")
            return None
        for problem in worker.greeting.problems:
            self._report(address, problem)
        return worker

    def _report(self, address: str, problem: str) -> None:
        self.problems.append(f"the worker {address} cannot offer a device: {problem}")
        self._warn(self.problems[-1])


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


def _nothing_offered(address: str, device: str | None, others: list[Offer], workers: set[str]) -> str:
    if others:
        labels = ", ".join(sorted({offer.label for offer in others}))
        return f"--device {device} is none of the fleet's devices ({labels})"
    if workers:
        return f"no worker of {address} offers a device; {DEVICES_VARIABLE} on a worker names some, such as lavapipe"
    return f"the scheduler at {address} has no workers"
