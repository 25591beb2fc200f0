"""Run the suite's cases on a device, and have the judge hold them to NumPy's results."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.devices.vulkan.device import VulkanDevice
from tracetool.devices.vulkan.feature_filter import why_unsupported
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.data import InMemory
from tracetool.trace.model import Dispatch
from tracetool.verdict.comparison import CompareOptions
from tracetool.verdict.judge import judge
from tracetool.verdict.results import DispatchResult, Judgement, Result, worst
from tracetool.workflows.selection import Progress
from tracetool.workflows.suite.case import PreparedCase
from tracetool.workflows.suite.catalog import CatalogEntry, suite_entries
from tracetool.workflows.suite.execution import run_cases
from tracetool.workflows.suite.known_faults import known_fault

_CHECKS_SHOWN = 4


@dataclass(frozen=True, slots=True)
class CaseJudgement(Judgement):
    wrong_checks: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseResult(DispatchResult):
    """The result of one case. `trace` is the path to which it was written, if it was."""

    family: str
    lacking: bool = False
    """The device does not claim to run this, so the case neither passes nor fails."""
    known: bool = False
    known_fault: str = ""
    """The known fault of this driver that the case met, and where its trace is."""


@dataclass(frozen=True)
class SuiteResult(Result):
    dispatches: tuple[CaseResult, ...]

    def __post_init__(self) -> None:
        verdicts = [case.verdict for case in self.dispatches if not case.lacking]
        object.__setattr__(self, "verdict", worst(verdicts or ["unsupported"]))


Keep = Callable[[CaseResult, Dispatch], str]
"""Is called for each case that ran. Returns the path to which it wrote the dispatch, or an empty string."""


def run_suite(
    device: Device,
    entries: Sequence[CatalogEntry] | None = None,
    *,
    twins: Sequence[Device] = (),
    run: RunOptions | None = None,
    keep: Keep | None = None,
    progress: Progress | None = None,
) -> SuiteResult:
    """Runs every case natively, unless told otherwise. `twins` are the same device opened again, to share the work."""
    entries = suite_entries(device.info) if entries is None else entries
    run = run or RunOptions(native=True)
    finished = run_cases([device, *twins], [entry.case for entry in entries if entry.case], run)
    results = []
    for index, entry in enumerate(entries):
        where = "", index, entry.name, device.info.name
        if entry.case:
            prepared, execution = next(finished)
            judged = judge_case(prepared, execution)
            fields = *where, execution.executed, judged.verdict, judged.reason, judged.buffers
            lacking = is_lacking(device, prepared.dispatch, execution)
            result = CaseResult(*fields, family=entry.family, lacking=lacking)
            if fault := known_fault(entry.name, device.info, execution, judged.wrong_checks):
                result = replace(result, known=True, known_fault=str(fault))
            results.append(replace(result, trace=keep(result, prepared.dispatch)) if keep else result)
        elif problem := device.info.problem:
            results.append(CaseResult(*where, "native", "crash", problem, family=entry.family))
        else:
            results.append(CaseResult(*where, "native", "unsupported", entry.reason, family=entry.family, lacking=True))
        if progress:
            progress()
    return SuiteResult(tuple(results))


def is_lacking(device: Device, dispatch: Dispatch, execution: Execution) -> bool:
    """Whether the device lacks a feature that the dispatch needs. A lack of memory does not count."""
    return (
        execution.status == "unsupported"
        and isinstance(device, VulkanDevice)
        and why_unsupported(device.capabilities, dispatch) is not None
    )


def _may_round_sums(dispatch: Dispatch, execution: Execution) -> bool:
    """Cases expect exact sums of whole numbers. Hardware that is not known to give them gets the derived bounds."""
    from tracetool.reference import hardware_of  # Slow to load, and needed only after a mismatch.

    products = dispatch.reflection.products if dispatch.reflection else ()
    has_float_sums = any(product.result.kind == "float" for product in products)
    return has_float_sums and not hardware_of(execution.recorder).exact_whole_numbers


def judge_case(case: PreparedCase, execution: Execution) -> CaseJudgement:
    """The judge's verdict under the case's own bounds, with the names of the checks that failed."""
    bounds = {binding: each.bounds for binding, each in case.expected.items()}
    examined = judge(case.dispatch, execution, CompareOptions(bounds=bounds))
    if examined.judgement.verdict == "mismatch" and _may_round_sums(case.dispatch, execution):
        outputs = {n: InMemory(each.where_defined(execution.outputs[n].read())) for n, each in case.expected.items()}
        examined = judge(case.dispatch, replace(execution, outputs=outputs))
    judged = examined.judgement
    if judged.verdict != "mismatch":
        return CaseJudgement(judged.verdict, judged.reason, judged.buffers)
    wrong = [label for each in examined.views for label in case.expected[each.view.memory].failed_labels(each.wrong)]
    reason = f"wrong: {'; '.join(wrong[:_CHECKS_SHOWN])}"
    if len(wrong) > _CHECKS_SHOWN:
        reason += f"; and {len(wrong) - _CHECKS_SHOWN} more"
    return CaseJudgement(judged.verdict, reason, judged.buffers, tuple(wrong))
