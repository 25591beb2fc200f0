"""Run the suite's cases on a device, and judge them by NumPy's results alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.devices.vulkan.device import VulkanDevice
from tracetool.devices.vulkan.feature_filter import refusal
from tracetool.trace.model import Dispatch
from tracetool.verdict.difference import describe
from tracetool.verdict.results import DispatchResult, Judgement, Result, worst
from tracetool.verdict.views import View
from tracetool.workflows.selection import Progress
from tracetool.workflows.suite.case import Built
from tracetool.workflows.suite.execution import executions
from tracetool.workflows.suite.selection import Entry, suite_entries

_LABELS_SHOWN = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseResult(DispatchResult):
    """`trace` is the path to which the case was written, if it was."""

    family: str
    lacking: bool = False
    """The device does not claim to run this, so the case neither passes nor fails."""


@dataclass(frozen=True)
class SuiteResult(Result):
    dispatches: tuple[CaseResult, ...]

    def __post_init__(self) -> None:
        verdicts = [case.verdict for case in self.dispatches if not case.lacking]
        object.__setattr__(self, "verdict", worst(verdicts or ["unsupported"]))


Keep = Callable[[CaseResult, Dispatch], str]
"""Sees each case that has a dispatch. Returns the path to which it wrote it, or nothing."""


def run_suite(
    device: Device,
    entries: Sequence[Entry] | None = None,
    *,
    twins: Sequence[Device] = (),
    run: RunOptions | None = None,
    keep: Keep | None = None,
    progress: Progress | None = None,
) -> SuiteResult:
    """By default every case, and natively. `twins` are the same device opened again, to share the work."""
    entries = suite_entries(device.info) if entries is None else entries
    run = run or RunOptions(native=True)
    finished = executions([device, *twins], [entry.case for entry in entries if entry.case], run)
    results = []
    for index, entry in enumerate(entries):
        where = "", index, entry.name, device.info.name
        if entry.case:
            built, execution = next(finished)
            judged = judge_case(built, execution)
            fields = *where, execution.executed, judged.verdict, judged.reason, judged.buffers
            result = CaseResult(*fields, family=entry.family, lacking=is_lacking(device, built.dispatch, execution))
            results.append(replace(result, trace=keep(result, built.dispatch)) if keep else result)
        elif problem := device.info.problem:
            results.append(CaseResult(*where, "native", "crash", problem, family=entry.family))
        else:
            results.append(CaseResult(*where, "native", "unsupported", entry.reason, family=entry.family, lacking=True))
        if progress:
            progress()
    return SuiteResult(tuple(results))


def is_lacking(device: Device, dispatch: Dispatch, execution: Execution) -> bool:
    """A dispatch can also be unsupported by mishap, such as a lack of memory. That is not the device's choice."""
    return (
        execution.status == "unsupported"
        and isinstance(device, VulkanDevice)
        and refusal(device.capabilities, dispatch) is not None
    )


def judge_case(built: Built, execution: Execution) -> Judgement:
    if execution.status != "ok":
        return Judgement(execution.status, execution.reason)
    buffers, labels, is_identical = [], [], True
    for binding, expected in built.expected.items():
        view = View(binding, 0, expected.values.nbytes, expected.type, built.dispatch.buffer(binding))
        wanted, actual = (
            expected.values.reshape(-1).view(view.type.raw_dtype),
            view.bits(execution.outputs[binding].read()),
        )
        wrong = expected.wrong(actual.view(view.type.dtype).reshape(expected.values.shape))
        buffers.append(describe(view, wanted, actual, wrong.reshape(-1)))
        labels += expected.failed_labels(wrong)
        is_identical &= bool((wanted == actual).all())
    if labels:
        more = f"; and {len(labels) - _LABELS_SHOWN} more" * (len(labels) > _LABELS_SHOWN)
        return Judgement("mismatch", f"wrong: {'; '.join(labels[:_LABELS_SHOWN])}{more}", tuple(buffers))
    if execution.flaky_crash:
        return Judgement("inconclusive", execution.flaky_crash, tuple(buffers))
    return Judgement("identical" if is_identical else "match", buffers=tuple(buffers))
