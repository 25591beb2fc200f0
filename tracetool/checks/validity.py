"""`invalid-spirv`: what spirv-val says of a module."""

from tracetool.checks.base import Check, ObservedRun
from tracetool.checks.locations import location_at
from tracetool.devices.base import DeviceInfo
from tracetool.spirv.validation import validate
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.findings import Finding


class Validity(Check):
    kind, rank = "invalid-spirv", 90
    # Much that spirv-val refuses runs as meant on every driver, so it is no evidence of where a wrong value came from.
    rule = BlameRule("invalid SPIR-V", can_crash=True, reaches=lambda *_: False)

    def investigate(self, run: ObservedRun, device: DeviceInfo | None) -> None:
        status, message, position = validate(self.kernel.shader.code)
        if status == "unchecked":
            self.unchecked.append(f"validity of the SPIR-V: {message}")
        elif status == "invalid":
            is_placed = position is not None and position < len(self.module.instructions)
            location = location_at(self.module, position or 0) if is_placed else None
            self.add(Finding(self.kind, f"spirv-val: {message}", location))
