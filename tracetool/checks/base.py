"""What a check is. Each subclass of `Check` in this package is found and run, so a new check is one new file."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import ClassVar

import numpy as np

from tracetool import checks, reference
from tracetool.checks.locations import location_of
from tracetool.devices.base import DeviceInfo
from tracetool.reference import Array, Batch, Evaluation, Observer, Region, Settings, Site
from tracetool.trace.model import Dispatch
from tracetool.verdict.blame import BlameRule, Charge
from tracetool.verdict.findings import Address, Finding, Invocation, Location
from tracetool.verdict.races.detector import RaceDetector


@dataclass(frozen=True)
class ObservedRun:
    """One run of the reference, with every check that watched it."""

    settings: Settings
    evaluation: Evaluation
    races: RaceDetector
    checks: "tuple[Check, ...]"

    @property
    def charges(self) -> list[Charge]:
        return [Charge(finding, check.rule_for(finding, self)) for check in self.checks for finding in check.findings]

    @property
    def findings(self) -> list[Finding]:
        return [charge.finding for charge in self.charges if not charge.rule.is_legal]

    @property
    def uses_subgroups(self) -> bool:
        """Whether outputs or findings may be others with another subgroup size."""
        return self.evaluation.uses_subgroups or self.races.relies_on_subgroups


class Check(Observer):
    """Watches a run of the reference, then draws its conclusions. It keeps the first finding at each instruction."""

    kind: ClassVar[str]
    rule: ClassVar[BlameRule]
    """If it says that what the check finds is legal, that is shown as a note."""
    rank: ClassVar[int]
    """Checks report in this order, causes before their effects: a race, for one, also leaves values undefined."""
    batch: Batch

    def __init__(self, dispatch: Dispatch) -> None:
        assert dispatch.kernel
        self.dispatch, self.kernel, self.module = dispatch, dispatch.kernel, dispatch.kernel.shader.module
        self.found: dict[Site | str, Finding] = {}
        """By instruction, or else by message."""
        self.notes: list[str] = []
        """What is worth a look, though it is legal."""
        self.suspicions: list[str] = []
        """What may be a fault. It keeps the driver from being blamed."""
        self.assumptions: list[str] = []
        """What a driver's blame takes for granted."""
        self.unchecked: list[str] = []

    @property
    def findings(self) -> list[Finding]:
        return list(self.found.values())

    def begin(self, batch: Batch) -> None:
        self.batch = batch

    def conclude(self, run: ObservedRun) -> None:
        """Comes after each run that this check has watched, and runs nothing itself."""

    def investigate(self, run: ObservedRun, device: DeviceInfo | None) -> None:
        """Comes once, for the run that counts, even if that failed. `device` is the one whose result is judged."""

    def rule_for(self, finding: Finding, run: ObservedRun) -> BlameRule:
        """For a check whose findings differ in their party, or in what they can reach."""
        return self.rule

    def locate(self, site: Site) -> Location:
        return location_of(self.module, site)

    def report(
        self,
        site: Site,
        message: str,
        who: reference.Invocation,
        address: Address | None = None,
        *,
        confined: bool = False,
    ) -> None:
        invocation = Invocation(who.group, who.local)
        self.found.setdefault(site, Finding(self.kind, message, self.locate(site), invocation, address, confined))

    def add(self, finding: Finding) -> None:
        """For a finding that belongs to no one execution of an instruction."""
        self.found.setdefault(finding.message, finding)


@cache
def registered_checks() -> tuple[type[Check], ...]:
    for module in pkgutil.iter_modules(checks.__path__):
        import_module(f"{checks.__name__}.{module.name}")
    return tuple(sorted(Check.__subclasses__(), key=lambda check: (check.rank, check.kind)))


def address_of(region: Region, offset: int) -> Address:
    if region.storage == "PhysicalStorageBuffer" and region.memory is None:
        return Address("the device's address space", offset % 2**64)
    return Address(f"{region.name} in shared memory" if region.storage == "Workgroup" else region.name, offset)


def first_of(values: Array, where: Array) -> int:
    """The value at the place that `Batch.first` picks."""
    place = np.unravel_index(int(where.argmax()), where.shape)
    return int(values[tuple(at if length > 1 else 0 for at, length in zip(place, values.shape, strict=True))])
