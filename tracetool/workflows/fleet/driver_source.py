"""Takes the versions of a bisection from the workers of a fleet."""

from collections.abc import Sequence
from functools import partial

from tracetool.devices.drivers import lavapipe_version
from tracetool.devices.versions import is_called, version_in
from tracetool.errors import TracetoolError
from tracetool.trace.model import Trace
from tracetool.workflows.bisect.driver_sources import DriverSource
from tracetool.workflows.bisect.measurement import Measurement, Request, measure
from tracetool.workflows.fleet.client import FleetHost
from tracetool.workflows.pool import Pool


class FleetDrivers(DriverSource):
    def __init__(self, hosts: Sequence[FleetHost]) -> None:
        super().__init__()
        self._hosts = hosts

    def offered(self) -> list[str]:
        names = {host.spec for host in self._hosts if host.spec and "@" in host.spec}
        for host in self._hosts:
            if version := version_in(host.info.driver_version):
                names |= {version, f"{host.info.driver.lower().replace('llvmpipe', 'lavapipe')}@{version}"}
        return sorted(names)

    def check(self, versions: Sequence[str]) -> None:
        for version in versions:
            self._host_of(version)

    def measure(self, version: str, trace: Trace, request: Request) -> Measurement:
        call = partial(self._host_of(version).call, partial(measure, request), trace, is_fresh=True)
        with Pool.of_threads(1) as pool:
            return next(pool.map(call, [request.indices], lost=lambda _, reason: Measurement(problem=reason)))

    def _host_of(self, version: str) -> FleetHost:
        wanted = f"lavapipe@{lavapipe}" if (lavapipe := lavapipe_version(version)) else version
        exact = {host.label: host for host in self._hosts if wanted in (host.label, host.spec)}
        fitting = exact or {host.label: host for host in self._hosts if is_called(wanted, host.spec, host.info)}
        if not fitting:
            labels = ", ".join(sorted({host.label for host in self._hosts}))
            raise TracetoolError(f"no worker offers {version}; there are {labels}")
        if len(fitting) > 1:
            raise TracetoolError(f"{version} fits {', '.join(sorted(fitting))}; name one, or choose with --device")
        return fitting.popitem()[1]
