"""The reference executor as a device."""

from collections.abc import Iterable, Iterator

from tracetool.devices.base import Device, DeviceInfo, Execution, RunOptions
from tracetool.errors import TracetoolError
from tracetool.reference import DEFAULT_SUBGROUP_SIZE, MODELS, SUBGROUP_SIZES, Model, Settings, evaluate
from tracetool.trace.model import Dispatch


class ReferenceDevice(Device):
    def __init__(self, spec: str = "reference") -> None:
        """`spec` may name an arithmetic model, as in `reference@hopper`."""
        _, has_model, name = spec.lower().partition("@")
        if has_model and name not in MODELS:
            raise TracetoolError(f"{spec} names no arithmetic model; there are {', '.join(MODELS)}")
        self.model: Model | None = MODELS.get(name)

    @property
    def info(self) -> DeviceInfo:
        """Lists no matrix shapes, since the reference has them all."""
        name = f"reference@{self.model.name}" if self.model else "reference"
        return DeviceInfo(
            name, "reference", "tracetool", subgroup_size=DEFAULT_SUBGROUP_SIZE, subgroup_sizes=SUBGROUP_SIZES
        )

    def run_all(self, dispatches: Iterable[Dispatch], options: RunOptions) -> Iterator[Execution]:
        recorder = self.info.recorder("reference")
        for dispatch in dispatches:
            evaluation = evaluate(dispatch, Settings(timeout=options.timeout, bounds=False, model=self.model))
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
