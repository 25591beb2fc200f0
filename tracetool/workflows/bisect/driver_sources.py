"""Provides the drivers of a bisection: side by side on this machine, or one at a time as the user installs them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from tracetool.devices.base import Device
from tracetool.devices.drivers import lavapipe_package, lavapipe_version, names_a_driver
from tracetool.devices.select import list_devices, names_reference, open_device
from tracetool.devices.versions import has_version, is_version
from tracetool.errors import TracetoolError
from tracetool.toolchain import NoSuchPackageError, is_installed
from tracetool.trace.model import Trace
from tracetool.workflows.bisect.measurement import Measurement, Request, measure


class NotInstalledError(Exception):
    """The bisection goes on once the user has installed `version`."""

    def __init__(self, version: str, present: str) -> None:
        super().__init__(present)
        self.version = version


class DriverSource:
    """Opens each version as `--device` does."""

    def __init__(self) -> None:
        self._expected: list[str] = []
        self._started: dict[str, Device] = {}

    def expect(self, *versions: str) -> None:
        """These are likely to come next, so each may start while the one before it runs.

        Only an installed lavapipe does: a GPU that one driver hangs could fail the start of the next.
        """
        known = ((each, lavapipe_version(each)) for each in versions)
        self._expected = [each for each, number in known if number and is_installed(lavapipe_package(number))]

    def close(self) -> None:
        while self._started:
            self._started.popitem()[1].close()

    def offered(self) -> list[str] | None:
        """Lists the versions that a range picks from. None: the drivers that can be installed or are registered."""
        return None

    def check(self, versions: Sequence[str]) -> None:
        """Refuses a mistyped version before any time is spent."""
        self._versions = versions
        for version in versions:
            if not names_reference(version) and not names_a_driver(version):
                self._check_unnamed(version)

    def _check_unnamed(self, version: str) -> None:
        if "." in version and is_version(version.rpartition("@")[2]):
            raise TracetoolError(
                f"{version} is no registered driver; for versions that you install by hand, use --state"
            )
        list_devices(version)

    def is_available(self, version: str) -> bool:
        return True

    def is_side_by_side(self, version: str) -> bool:
        """Whether the version stays available while others are tested."""
        return True

    def measure(self, version: str, trace: Trace, request: Request) -> Measurement:
        spec = self._spec_of(version)
        try:
            # No shader cache, so that the compiler is tested too. Timings take many processes, and so use the folder
            # that a named driver has to itself.
            is_timed = request.kind == "time"
            device = self._started.pop(version, None) or open_device(
                spec, shader_cache=is_timed and names_a_driver(spec or "")
            )
            if not is_timed:
                self._start_after(version)
            _ = device.info
        except TracetoolError as error:
            if isinstance(error, NoSuchPackageError) and version in (self._versions[0], self._versions[-1]):
                raise
            return Measurement(problem=str(error))
        with device:
            return measure(request, trace, device)

    def _start_after(self, version: str) -> None:
        self._expected = [each for each in self._expected if each != version]
        if self._expected and self._expected[0] not in self._started:
            self.close()
            with suppress(TracetoolError):  # Its own step meets that again.
                self._started[self._expected[0]] = open_device(self._expected[0], shader_cache=False)

    def _spec_of(self, version: str) -> str | None:
        return version


class ReinstalledDrivers(DriverSource):
    """Runs a version that names no driver on the machine's own device, once that reports this version."""

    def __init__(self, device: str | None) -> None:
        super().__init__()
        self._device = device

    def _check_unnamed(self, version: str) -> None:
        if not version.rpartition("@")[2].strip():
            raise TracetoolError(f"{version!r} is no version")

    @cached_property
    def _installed(self) -> tuple[str | None, str]:
        try:
            with open_device(self._device, shader_cache=False) as device:
                info = device.info
        except TracetoolError as error:
            return None, f"no driver answers now: {error}"
        fitting = [each for each in self._versions if has_version(info.driver_version, each.rpartition("@")[2])]
        return max(fitting, key=len, default=None), f"installed now is {info.driver_version}, on {info.name}"

    def is_available(self, version: str) -> bool:
        return self.is_side_by_side(version) or version == self._installed[0]

    def is_side_by_side(self, version: str) -> bool:
        return names_reference(version) or names_a_driver(version)

    def _spec_of(self, version: str) -> str | None:
        if not self.is_available(version):
            raise NotInstalledError(version, self._installed[1])
        return version if self.is_side_by_side(version) else self._device
