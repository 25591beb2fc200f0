"""Whether a smaller dispatch still fails in the same way, and for the same cause."""

import math
import re
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from tracetool.checks.inspection import Inspection, inspect
from tracetool.devices.base import Device, RunOptions
from tracetool.reference.evaluation import Evaluation, Settings, evaluate
from tracetool.trace.data import InMemory
from tracetool.trace.model import Dispatch, Outputs, Recorder
from tracetool.verdict.compare import CompareOptions, Examination, compare, examine
from tracetool.workflows.minimize.footprint import Footprint
from tracetool.workflows.minimize.survey import Failure

REFERENCE = Recorder("reference", executed="reference")
SHORT_TIMEOUT = 5.0
"""While it is cut, a hang need only last this long. The result is then given the whole timeout."""

_AGAINST_REFERENCE = CompareOptions(against="reference")
_COMPLAINT = re.compile(r"Assertion `[^']*'|LLVM ERROR: [A-Za-z ]*|VK_ERROR_\w+")


@dataclass(frozen=True)
class Case:
    dispatch: Dispatch
    settings: Settings | None
    """With which the reference runs it. None if it cannot."""
    outputs: Literal["recorded", "reference"] = "recorded"
    """Where the dispatch's recording comes from."""
    invented: frozenset[int] = frozenset()
    """The memories that hold nothing of their original content, device addresses aside."""
    is_predictable: bool = False
    actual: Outputs = field(default_factory=dict)
    """The wrong outputs, if the failure is a mismatch."""

    @cached_property
    def footprint(self) -> Footprint | None:
        if self.settings is None:
            return None
        footprint = Footprint(self.dispatch)
        evaluation = evaluate(self.dispatch, replace(self.settings, bounds=False, observers=(footprint,)))
        return footprint if evaluation.status == "ok" else None


class Trials:
    def __init__(self, failure: Failure, device: Device | None, run: RunOptions) -> None:
        self.failure = failure
        self.device = device if failure.source == "device" else None
        self.run = replace(run, native=run.native or failure.checked.executed == "native")
        kernel, checked = failure.dispatch.kernel, failure.checked
        stated = kernel.subgroup_size if kernel else None
        self.settings = Settings(stated or failure.subgroup_size, timeout=run.timeout)
        self._inspection_seconds = math.inf
        self._allowed_kinds = {finding.kind for finding in checked.findings}
        is_at_fault = failure.source == "shader" or checked.blame == "shader"
        # Whether a shape is missing depends on the device, and no step changes it.
        faults = [finding.kind for finding in checked.findings if finding.kind != "unsupported-shape"]
        self.fault = faults[0] if is_at_fault and faults else None
        """The kind of finding that is to blame, and so must stay."""

    @property
    def can_rerun(self) -> bool:
        """Whether the failure can be judged on other inputs than the recorded ones."""
        return self.failure.source in ("device", "shader")

    @cached_property
    def examination(self) -> Examination | None:
        """Of the original's wrong outputs, if it has any."""
        failure = self.failure
        if failure.checked.verdict != "mismatch":
            return None
        options = CompareOptions("recorded" if failure.source == "difference" else "reference")
        evaluation = evaluate(failure.dispatch, self.settings)
        return examine(failure.dispatch, {**evaluation.outputs, **failure.outputs}, options, evaluation)

    def first_case(self) -> Case:
        dispatch, examination = self.failure.dispatch, self.examination
        evaluation = examination.evaluation if examination else None
        if self.device and evaluation and evaluation.status == "ok":
            # The recording may be the device's own wrong result, against which it would pass.
            return replace(self._with_reference(dispatch, evaluation), actual=self.failure.outputs)
        is_followed = not any(text.startswith("what the shader does") for text in self.failure.checked.unchecked)
        return Case(dispatch, self.settings if is_followed else None, actual=self.failure.outputs)

    def confirm(self, candidate: Dispatch, best: Case, seconds: float) -> Case | None:
        """The candidate with the outputs that belong to it, if it fails as the original does."""
        timeout = min(self.run.timeout, max(seconds, 1))
        candidate = candidate.with_recording({}, None)
        # First, since a step that makes the shader endless or wild must never reach a GPU.
        patience = 1 + 4 * self._inspection_seconds if best.settings else SHORT_TIMEOUT
        if best.settings and candidate.groups != best.dispatch.groups:
            patience = timeout  # A part of work that ends, though it may be far more than the last candidate.
        started = time.monotonic()
        inspection = inspect(
            candidate, timeout=min(timeout, patience), subgroup_size=self.settings.subgroup_size, follow_loops=False
        )
        if inspection.evaluation.status == "ok":
            # It falls slowly, since one quick candidate says little about the next.
            earlier = self._inspection_seconds if math.isfinite(self._inspection_seconds) else 0
            self._inspection_seconds = max(time.monotonic() - started, 0.9 * earlier)
        if not self._is_as_sound(inspection, best):
            return None
        if self.failure.source == "recording":
            return self._with_recording(candidate, inspection.evaluation)
        case = self._with_reference(candidate, inspection.evaluation)
        if self.failure.checked.verdict == "timeout":
            timeout = min(self.run.timeout, SHORT_TIMEOUT)
        return self.on_device(case, timeout, inspection.evaluation) if self.device else case

    def on_device(self, case: Case, timeout: float, evaluation: Evaluation | None = None) -> Case | None:
        """The case with what the device wrote, if it fails as the original does."""
        assert self.device
        wanted = self.failure.checked
        execution = self.device.run(case.dispatch, replace(self.run, timeout=timeout))
        verdict: str = execution.status
        if verdict == "ok" and wanted.verdict == "mismatch":
            verdict = compare(case.dispatch, execution.outputs, _AGAINST_REFERENCE, evaluation).verdict
        if verdict == "crash" and _symptom(execution.reason) != _symptom(wanted.reason):
            return None
        is_same = (verdict, execution.executed) == (wanted.verdict, wanted.executed)
        return replace(case, actual=execution.outputs) if is_same else None

    def _is_as_sound(self, inspection: Inspection, best: Case) -> bool:
        """A step that gives the shader a fault of its own would turn a driver's bug into nobody's."""
        kinds = {finding.kind for finding in inspection.findings}
        if not kinds <= self._allowed_kinds or (self.fault and self.fault not in kinds):
            return False
        if inspection.evaluation.status != "ok":
            return best.settings is None and self.device is not None
        if len(inspection.unchecked) > len(self.failure.checked.unchecked):
            return False
        if inspection.doubts and not self.failure.checked.notes:
            return False
        return _is_predictable(inspection.evaluation) or not best.is_predictable

    def _with_reference(self, dispatch: Dispatch, evaluation: Evaluation) -> Case:
        if evaluation.status != "ok":
            return Case(dispatch, None, "reference")
        recorded = dispatch.with_recording(evaluation.outputs, REFERENCE)
        return Case(recorded, self.settings, "reference", is_predictable=_is_predictable(evaluation))

    def _with_recording(self, candidate: Dispatch, evaluation: Evaluation) -> Case | None:
        """The recorded bytes count for the candidate only where it is sure to compute what the original did."""
        original, footprint = self.failure.dispatch, Case(candidate, self.settings).footprint
        whole = self.examination.evaluation if self.examination else None
        if footprint is None or whole is None:
            return None
        outputs = {}
        for index, recorded in original.recording.items():
            size, chosen = candidate.memories[index].size, footprint.written[index]
            if not size:
                continue
            right, content = whole.outputs[index].read()[:size], candidate.memories[index].before.read()
            if index in evaluation.outputs and ((evaluation.outputs[index].read() != right) & chosen).any():
                return None
            if candidate.groups == original.groups:  # A write that strayed can be pinned on no workgroup.
                chosen = chosen | (recorded.read()[:size] != right)
            outputs[index] = InMemory(np.where(chosen, recorded.read()[:size], content))
        cut = candidate.with_recording(outputs, original.recorder)
        judged: Outputs = {**evaluation.outputs, **outputs}
        is_wrong = compare(cut, judged, _AGAINST_REFERENCE, evaluation).verdict == "mismatch"
        return Case(cut, self.settings, actual=outputs) if is_wrong else None


def _is_predictable(evaluation: Evaluation) -> bool:
    return not (evaluation.tainted_branches or evaluation.reaching())


def _symptom(reason: str) -> tuple[str, list[str]]:
    """How the driver died, without the addresses and ids that change from one shader to the next."""
    return re.sub(r"\b(0x[\da-f]+|\d+)\b", "", reason.partition(": ")[0]), _COMPLAINT.findall(reason)[:1]
