"""Replays and the steps of a bisection, as work for a fleet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tracetool.devices.base import DeviceInfo
from tracetool.devices.drivers import lavapipe_version
from tracetool.devices.versions import is_called, version_in
from tracetool.errors import TracetoolError
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.results import DispatchResult, Result
from tracetool.workflows.bisect.labs import Lab
from tracetool.workflows.bisect.visit import Request, Visit, visit
from tracetool.workflows.fleet.client import DeviceGoneError, Fleet
from tracetool.workflows.regression.runs import ReplayJob, Seat
from tracetool.workflows.selection import Progress, select

_LEFT_AT_HOME = Dispatch(None, (0, 0, 0), unsupported="it was not sent")


@dataclass(frozen=True)
class FleetSeat:
    fleet: Fleet
    label: str
    spec: str
    info: DeviceInfo

    def replay(self, trace: Trace, job: ReplayJob, progress: Progress | None) -> Result:
        indices = select(trace, job.dispatches)
        try:
            results = self.fleet.call(self.label, partial(job, _only(trace, indices))).dispatches
        except DeviceGoneError as error:
            lost = DispatchResult(trace.name, 0, "", self.label, "native", "inconclusive", str(error))
            results = tuple(replace(lost, index=index, name=trace.dispatches[index].name) for index in indices)
        # The device's own name does not tell two versions of a driver apart.
        return Result(tuple(replace(result, device=self.label) for result in results))


def fleet_seats(fleet: Fleet) -> list[Seat]:
    return [FleetSeat(fleet, offer.label, offer.spec, offer.info) for offer in fleet.offers]


class FleetLab(Lab):
    """Each version is one that a worker offers."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def offered(self) -> list[str]:
        names = set()
        for offer in self._fleet.offers:
            version, driver = version_in(offer.info.driver_version), offer.info.driver.lower()
            names |= {version, f"{'lavapipe' if driver == 'llvmpipe' else driver}@{version}"} if version else set()
            names |= {offer.spec} if "@" in offer.spec else set()
        return sorted(names)

    def check(self, versions: Sequence[str]) -> None:
        self._labels = {version: self._label_of(version) for version in versions}

    def visit(self, version: str, trace: Trace, request: Request) -> Visit:
        work = partial(visit, _only(trace, request.indices), request=request)
        try:
            return self._fleet.call(self._labels[version], work, is_fresh=True)
        except DeviceGoneError as error:
            return Visit(problem=str(error))

    def _label_of(self, version: str) -> str:
        offers = self._fleet.offers
        wanted = f"lavapipe@{lavapipe}" if (lavapipe := lavapipe_version(version)) else version
        exact = {offer.label for offer in offers if wanted in (offer.label, offer.spec)}
        labels = exact or {offer.label for offer in offers if is_called(wanted, offer.spec, offer.info)}
        if not labels:
            raise TracetoolError(
                f"no worker offers {version}; there are {', '.join(sorted({o.label for o in offers}))}"
            )
        if len(labels) > 1:
            raise TracetoolError(f"{version} fits {', '.join(sorted(labels))}; name one, or choose with --device")
        return labels.pop()


def _only(trace: Trace, indices: Iterable[int]) -> Trace:
    """The other dispatches keep their places, and their data stays here."""
    wanted = set(indices)
    dispatches = (each if index in wanted else _LEFT_AT_HOME for index, each in enumerate(trace.dispatches))
    return replace(trace, dispatches=tuple(dispatches))
