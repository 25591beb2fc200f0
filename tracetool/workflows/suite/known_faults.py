"""The driver faults that cases of the suite are known to meet. Each has a trace in traces/driver-bugs."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from tracetool.devices.base import DeviceInfo, Execution
from tracetool.devices.versions import is_called
from tracetool.lazy_dataclass import dataclass


@dataclass(frozen=True)
class KnownFault:
    trace: str
    summary: str
    drivers: str
    """A driver and its versions, as in a heading of a known-failures file."""
    cases: str
    """A pattern for the names of the cases that meet it."""
    wrong_checks: tuple[str, ...] = ()
    """The checks of those cases that it makes fail. Empty if it crashes the driver instead."""

    def __str__(self) -> str:
        return f"{self.drivers}: {self.summary} (traces/driver-bugs/{self.trace} in tracetool's source)"

    def explains(self, execution: Execution, wrong_checks: Collection[str]) -> bool:
        if self.wrong_checks:
            return {*wrong_checks} == {*self.wrong_checks}
        return execution.status == "crash" and execution.failure_kind == "crash"


KNOWN_FAULTS = (
    KnownFault(
        "lavapipe-barriers",
        "a subgroup that passes more subgroup barriers than the others is cut short",
        "lavapipe@25.0.5..26.2.3",
        "uneven-barriers",
        ("subgroup with barriers",),
    ),
    KnownFault(
        "lavapipe-reduce",
        "reductions of a 16×16 accumulator combine the wrong 8×8 quarters",
        "lavapipe@26.1.6..26.2.3",
        "flexible-reduce-f??.accumulator-16x16",
        ("sums of rows", "sums of columns"),
    ),
    KnownFault(
        "nvidia-block-stride",
        "the stride of a tensor that ends in a partial block is rounded down",
        "nvidia@580",
        "tensor-decode-f??.*",
        ("decoded load",),
    ),
    KnownFault(
        "nvidia-negate",
        "the negation of the 8-bit -128 does not wrap before a maximum",
        "nvidia@580",
        "negate-clamp-s8.*",
        ("tile with the least integer",),
    ),
    KnownFault(
        "nvidia-workgroup-size",
        "workgroup scope crashes the driver when the WorkgroupSize built-in overrides LocalSize",
        "nvidia@580",
        "workgroup-size-built-in.*",
    ),
)


def known_fault(case: str, info: DeviceInfo, execution: Execution, wrong_checks: Collection[str]) -> KnownFault | None:
    """Finds the fault of this very driver version that makes the case fail in exactly this way."""
    if execution.executed != "native":
        return None
    listed = (each for each in KNOWN_FAULTS if fnmatchcase(case, each.cases) and is_called(each.drivers, None, info))
    return next((each for each in listed if each.explains(execution, wrong_checks)), None)
