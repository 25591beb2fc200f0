"""The ways to get at a version: side by side on this machine, or one at a time as the user installs them."""

from collections.abc import Sequence
from functools import cached_property

from tracetool.devices.drivers import names_a_driver
from tracetool.devices.select import list_devices, open_device
from tracetool.devices.versions import has_version, is_version
from tracetool.errors import TracetoolError
from tracetool.toolchain import NoSuchPackageError
from tracetool.trace.model import Trace
from tracetool.workflows.bisect.visit import Request, Visit, visit


class NotInstalledError(Exception):
    """The bisection goes on once the user has installed `version`."""

    def __init__(self, version: str, present: str) -> None:
        super().__init__(present)
        self.version = version


class Lab:
    """Each version is what `--device` takes."""

    def offered(self) -> list[str] | None:
        """What a range picks from. None: the drivers that can be installed or are registered."""
        return None

    def check(self, versions: Sequence[str]) -> None:
        """Refuses a slip before any time is spent."""
        self._ends = versions[0], versions[-1]
        for version in versions:
            if version != "reference" and not names_a_driver(version):
                self._check_unnamed(version)

    def _check_unnamed(self, version: str) -> None:
        if "." in version and is_version(version.rpartition("@")[2]):
            raise TracetoolError(
                f"{version} is no registered driver; for versions that you install by hand, use --state"
            )
        list_devices(version)

    def is_at_hand(self, version: str) -> bool:
        return True

    def stays_at_hand(self, version: str) -> bool:
        return True

    def visit(self, version: str, trace: Trace, request: Request) -> Visit:
        return self._visit(version, trace, request)

    def _visit(self, spec: str | None, trace: Trace, request: Request) -> Visit:
        try:
            # No shader cache, so that the compiler is tested too. Timings take many processes, and so use the folder
            # that a named driver has to itself.
            device = open_device(spec, shader_cache=request.measure == "time" and names_a_driver(spec or ""))
            _ = device.info
        except TracetoolError as error:
            if isinstance(error, NoSuchPackageError) and spec in self._ends:
                raise
            return Visit(problem=str(error))
        with device:
            return visit(trace, device, request)


class ReinstallLab(Lab):
    """A version that names no driver is one that the machine's own device must report."""

    def __init__(self, device: str | None) -> None:
        self._device = device

    def check(self, versions: Sequence[str]) -> None:
        super().check(versions)
        self._versions = versions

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

    def is_at_hand(self, version: str) -> bool:
        return self.stays_at_hand(version) or version == self._installed[0]

    def stays_at_hand(self, version: str) -> bool:
        return version == "reference" or names_a_driver(version)

    def visit(self, version: str, trace: Trace, request: Request) -> Visit:
        if not self.is_at_hand(version):
            raise NotInstalledError(version, self._installed[1])
        return self._visit(version if self.stays_at_hand(version) else self._device, trace, request)
