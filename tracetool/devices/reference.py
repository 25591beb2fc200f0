"""The reference executor as a device."""

from collections.abc import Iterable, Iterator

from tracetool.devices.base import Device, DeviceInfo, Execution, RunOptions
from tracetool.reference import DEFAULT_SUBGROUP_SIZE, SUBGROUP_SIZES, Settings, evaluate
from tracetool.trace.model import Dispatch


class ReferenceDevice(Device):
    @property
    def info(self) -> DeviceInfo:
        """It lists no matrix shapes, since it has them all."""
        return DeviceInfo(
            "reference", "reference", "tracetool", subgroup_size=DEFAULT_SUBGROUP_SIZE, subgroup_sizes=SUBGROUP_SIZES
        )

    def run_all(self, dispatches: Iterable[Dispatch], options: RunOptions) -> Iterator[Execution]:
        recorder = self.info.recorder("reference")
        for dispatch in dispatches:
            evaluation = evaluate(dispatch, Settings(timeout=options.timeout, bounds=False))
            yield Execution(
                evaluation.status,
                "reference",
                evaluation.outputs,
                evaluation.reason,
                subgroup_size=evaluation.subgroup_size,
                recorder=recorder,
            )

    def close(self) -> None:
        pass
