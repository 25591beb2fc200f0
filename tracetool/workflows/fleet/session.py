"""Serves one client on a Dask worker. The session's files and drivers end when Dask lets go of it."""

import os
import pickle
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tracetool.devices.base import Device, DeviceInfo
from tracetool.devices.drivers import lavapipe_version
from tracetool.devices.select import list_devices, open_device
from tracetool.devices.versions import version_in
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.workflows.fleet.shipping import Inbox
from tracetool.workflows.workers import WorkerLostError

DEVICES_VARIABLE = "TRACETOOL_DEVICES"


@dataclass(frozen=True)
class OfferedDevice:
    spec: str
    """What opens the device on its worker."""
    info: DeviceInfo

    @property
    def label(self) -> str:
        """The same on every worker that has this device and driver."""
        if lavapipe := lavapipe_version(self.spec):
            return f"lavapipe@{lavapipe}"
        info = self.info
        name = info.name if self.spec.isdecimal() else self.spec
        is_plain = version_in(info.driver_version) and "git" not in info.driver_version
        return f"{name} {version_in(info.driver_version) if is_plain else info.driver_version}".strip()


@dataclass(frozen=True)
class Greeting:
    token: str
    version: str
    devices: tuple[OfferedDevice, ...]
    problems: tuple[str, ...]


class Session:
    def __init__(self) -> None:
        from distributed import get_worker

        folder = Path(tempfile.mkdtemp(prefix="tracetool-", dir=get_worker().local_directory))
        self._token = secrets.token_hex(8)
        self._inbox = Inbox(folder)
        self._devices: dict[str, Device] = {}
        weakref.finalize(self, _clean_up, folder, self._inbox, self._devices)

    def __call__(self, token: str | None, method: str, arguments: bytes) -> bytes:
        """Bytes in and out, so that the scheduler needs no tracetool. The answer is a result or an error."""
        try:
            if token not in (None, self._token):  # Dask made this session anew, so it lacks what was sent.
                raise WorkerLostError
            return pickle.dumps(getattr(self, method)(*pickle.loads(arguments)))
        except (TracetoolError, WorkerLostError) as error:
            return pickle.dumps(error)

    def greet(self) -> Greeting:
        devices, problems = [], []
        specs = [spec.strip() for spec in os.environ.get(DEVICES_VARIABLE, "").split(",") if spec.strip()]
        try:
            devices = [] if specs else [OfferedDevice(str(index), info) for index, info in enumerate(list_devices())]
        except TracetoolError as error:
            problems.append(str(error))
        for spec in dict.fromkeys(specs):
            try:
                devices.append(OfferedDevice(spec, self._device(spec).info))
            except TracetoolError as error:
                problems.append(str(error))
        return Greeting(self._token, version("tracetool"), tuple(devices), tuple(problems))

    def receive(self, frames: list[bytes]) -> None:
        self._inbox.receive(frames)

    def run(self, spec: str, packed: bytes, is_fresh: bool) -> Any:
        work: Callable[..., Any] = self._inbox.unpack(packed)
        if not is_fresh:
            return work(self._device(spec))
        with open_device(spec, shader_cache=False) as device:
            return work(device)

    def _device(self, spec: str) -> Device:
        if spec not in self._devices:
            self._devices[spec] = open_device(spec)
        return self._devices[spec]


def _clean_up(folder: Path, inbox: Inbox, devices: dict[str, Device]) -> None:
    for device in devices.values():
        device.close()
    inbox.close()  # Windows may keep a folder whose files are open.
    shutil.rmtree(folder, ignore_errors=True)
