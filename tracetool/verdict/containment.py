"""Keeps bytes from outside a dispatch's own memory out of recordings, reports and the terminal.

A shader that reads out of bounds, or reads a variable that it has not written, copies whatever lies there into its
outputs. On a driver for the CPU, that is the memory of the driver's process.
"""

from dataclasses import replace
from functools import lru_cache

from tracetool.devices.base import Execution
from tracetool.reference import Evaluation, Executed, Observer, Origin, Settings, Value, evaluate
from tracetool.spirv.usage import CHAINS, storage_of
from tracetool.trace.data import same_bytes
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch, Kernel, Outputs
from tracetool.verdict.address_dependence import REASON, depends_on_addresses
from tracetool.verdict.prediction import predict
from tracetool.verdict.races.detector import RaceDetector

_ARBITRARY = ("race", "undefined", "order", "feature")
"""Values of these kinds may be far from the reference's, and so lead an index out of bounds."""
_CONSEQUENCE = "so the outputs may hold bytes from outside the dispatch's own memory"


def why_withheld(
    dispatch: Dispatch, execution: Execution, timeout: float = DEFAULT_TIMEOUT, evaluation: Evaluation | None = None
) -> str:
    """Why these outputs must be neither stored nor shown, or nothing. Runs the reference unless given its run."""
    kernel = dispatch.kernel
    if not (execution.outputs and kernel and dispatch.reflection):
        return ""
    # Through a device address, a value that rounding or a race decides can lead anywhere.
    has_addresses = dispatch.reflection.reads_addresses
    settings = Settings(kernel.subgroup_size or execution.subgroup_size, timeout=timeout, bounds=has_addresses)
    if diverges_by_address(dispatch, execution, timeout):
        return f"{REASON}, {_CONSEQUENCE}"
    if evaluation is None:
        evaluation = predict(dispatch, settings).evaluation
    if evaluation.status != "ok":
        if has_addresses or _indexes_variables(kernel):
            return f"the shader's accesses could not be checked ({evaluation.reason}), {_CONSEQUENCE}"
        return ""
    deciding = [branch.origin for branch in evaluation.tainted_branches]
    for origin in (*deciding, *evaluation.reaching()):
        if origin.kind == "out-of-bounds":
            return f"{origin}, {_CONSEQUENCE}"
    for origin in (origins := _origins_of_differences(execution.outputs, evaluation, deciding)):
        if origin.kind == "uninitialized" or (has_addresses and origin.kind in _ARBITRARY):
            return f"{origin}, {_CONSEQUENCE}"
    arbitrary = [origin for origin in origins if origin.kind in _ARBITRARY]
    if arbitrary and _indexes_variables(kernel) and (deciding or _has_unpredictable_index(dispatch, settings)):
        return f"{arbitrary[0]}, and an index may depend on it, {_CONSEQUENCE}"
    return ""


def diverges_by_address(dispatch: Dispatch, execution: Execution, timeout: float) -> bool:
    """Whether the addresses that the device gave the memories make the shader do something else."""
    size = (dispatch.kernel and dispatch.kernel.subgroup_size) or execution.subgroup_size
    return depends_on_addresses(dispatch, execution.addresses, Settings(size, timeout=timeout, bounds=False))


class UnpredictableIndexes(Observer):
    """Notices an index that comes from an unpredictable value."""

    has_any = False

    def instruction(self, executed: Executed) -> None:
        if executed.site.instruction.op in CHAINS:
            codes = (each.undefined for each in executed.operands.values() if isinstance(each, Value))
            self.has_any |= any(each is not None and ((each != 0) & executed.active).any() for each in codes)


def _has_unpredictable_index(dispatch: Dispatch, settings: Settings) -> bool:
    indexes, races = UnpredictableIndexes(), RaceDetector(dispatch, predict(dispatch, settings).races.contested)
    return evaluate(dispatch, replace(settings, observers=(races, indexes))).status != "ok" or indexes.has_any


def _origins_of_differences(outputs: Outputs, evaluation: Evaluation, deciding: list[Origin]) -> list[Origin]:
    """What made those bytes unpredictable that are not the reference's. The others give nothing away."""
    origins: list[Origin] = []
    for index in outputs.keys() & evaluation.outputs.keys():
        ours, theirs, codes = evaluation.outputs[index], outputs[index], evaluation.shadows[index].undefined
        if (deciding or codes is not None) and not same_bytes(ours.read(), theirs.read()):
            differing = set() if codes is None else set(codes[(ours.read() != theirs.read()) & (codes != 0)].tolist())
            origins += [*deciding, *(evaluation.origins[code] for code in differing)]
    return origins


@lru_cache(maxsize=256)
def _indexes_variables(kernel: Kernel) -> bool:
    """Whether it has shared memory, or a computed index into a variable. No driver checks those against bounds."""
    module = kernel.shader.module
    return kernel.reflection.shared_size > 0 or any(
        each.op in CHAINS
        and storage_of(module.definition(each.type)) in ("Function", "Private", "PushConstant")
        and any(module.definition(index).op != "OpConstant" for index in each.indexes)
        for each in module.instructions
    )
