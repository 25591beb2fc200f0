"""Keeps a driver from being blamed for what follows from the addresses that a replay gave the memories."""

from dataclasses import replace

from tracetool.checks.base import Check, ObservedRun
from tracetool.verdict.address_dependence import REASON, depends_on_addresses
from tracetool.verdict.blame import BlameRule


class AddressDependence(Check):
    """A dependence on the bits of a device address is legal, so it is a suspicion and no finding."""

    kind, rank = "address-dependent", 200
    rule = BlameRule("a dependence on the bits of a device address")

    def investigate(self, run: ObservedRun) -> None:
        settings = replace(self.settings, bounds=False)
        if self.device and run.evaluation.status == "ok" and depends_on_addresses(self.dispatch, None, settings):
            self.suspicions.append(REASON)
