"""Decides whether a smaller dispatch still fails in the same way, and for the same cause."""

import math
import time
from dataclasses import field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from tracetool.checks.inspection import Inspection, inspect
from tracetool.devices.base import Device, Executed, Execution, RunOptions
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Evaluation, Settings, evaluate, hardware_of
from tracetool.trace.data import InMemory
from tracetool.trace.model import Dispatch, Outputs, Recorder
from tracetool.verdict.comparison import CompareOptions, Examination
from tracetool.verdict.containment import why_withheld
from tracetool.verdict.footprint import Footprint
from tracetool.verdict.judge import judge
from tracetool.verdict.prediction import predict
from tracetool.workflows.explain.on_device import OnDevice
from tracetool.workflows.explain.results import Explanation
from tracetool.workflows.explain.trial import Trial
from tracetool.workflows.minimize.survey import Failure
from tracetool.workflows.privacy import public_failure

REFERENCE = Recorder("reference", executed="reference")
_LEAST_WORK = 0.05
"""Counted seconds that any step may take on the reference."""
SHORT_TIMEOUT = 5.0
"""While it is cut, a hang need only last this long. The result is then given the whole timeout."""


@dataclass(frozen=True)
class Candidate:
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
    withheld: str = ""
    """Why it has no outputs, if they may come from outside its memory."""
    examined: Examination | None = None
    """Of `actual`, if a device has run this very dispatch."""

    @cached_property
    def footprint(self) -> Footprint | None:
        if self.settings is None:
            return None
        footprint = Footprint(self.dispatch)
        evaluation = evaluate(self.dispatch, replace(self.settings, bounds=False, observers=(footprint,)))
        return footprint if evaluation.status == "ok" else None


class Oracle:
    def __init__(self, failure: Failure, device: Device | None, run: RunOptions) -> None:
        self.failure = failure
        self.device = device if failure.source == "device" else None
        self.run = replace(run, native=run.native or failure.checked.executed == "native")
        kernel, checked = failure.dispatch.kernel, failure.checked
        stated = kernel.subgroup_size if kernel else None
        self.recorder = self.device.info.recorder("native") if self.device else failure.dispatch.recorder
        self.settings = Settings(
            stated or failure.subgroup_size, timeout=run.timeout, hardware=hardware_of(self.recorder)
        )
        is_to_blame = failure.source == "shader" or checked.blame in ("shader", "application")
        self.fault = checked.findings[0] if is_to_blame and checked.findings else None
        """The finding that is to blame, and so must stay."""
        # A fault that is no invocation's may rest on the limits or shapes of a device, which must then stay known.
        self._keeps_recorder = self.fault is not None and self.fault.invocation is None
        self._checked_on = device.info if device and device.info.name == checked.device else None
        self._usual_work = math.inf

    @property
    def can_rerun(self) -> bool:
        """Whether the failure can be judged on other inputs than the recorded ones."""
        return self.failure.source in ("device", "shader")

    @cached_property
    def evaluation(self) -> Evaluation | None:
        """The reference's run of the original, if that has wrong outputs."""
        failure = self.failure
        if failure.checked.verdict != "mismatch" or not failure.outputs:
            return None
        return predict(failure.dispatch, replace(self.settings, tries_layout=True)).evaluation

    @cached_property
    def examination(self) -> Examination | None:
        """The comparison of those outputs, whose verdict has already allowed for other matrix layouts."""
        if self.evaluation is None:
            return None
        return self.examine(self.failure.dispatch, self.failure.outputs, replace(self.evaluation, uses_layout=False))

    def examine(self, dispatch: Dispatch, outputs: Outputs, evaluation: Evaluation) -> Examination:
        """Judges outputs as those of whatever failed: the device, or the one that made the recording."""
        execution = Execution("ok", "native", {**evaluation.outputs, **outputs}, recorder=self.recorder)
        options = CompareOptions("recorded" if self.failure.source == "difference" else "reference")
        return judge(dispatch, execution, options, evaluation)

    def explain(self, dispatch: Dispatch, outputs: Outputs, seconds: float) -> tuple[Explanation, Trial | None]:
        """Where the device departs on its way to these wrong outputs. No run starts after so many seconds."""
        assert self.device
        executed: Executed = "lowered" if self.failure.checked.executed == "lowered" else "native"
        size = self.settings.subgroup_size
        execution = Execution("ok", executed, outputs, subgroup_size=size, recorder=self.recorder)
        deadline = time.monotonic() + seconds
        on_device = OnDevice(
            dispatch, 0, execution, self.settings, self.device, self.run, is_judged=True, deadline=deadline
        )
        return on_device.explain_first_wrong()

    def first_candidate(self) -> Candidate:
        dispatch, evaluation = self.failure.dispatch, self.evaluation
        if self.device and evaluation and evaluation.status == "ok":
            # The recording may be the device's own wrong result, against which it would pass.
            return replace(self._with_reference(dispatch, evaluation), actual=self.failure.outputs)
        checked = self.failure.checked
        settings = self.settings if checked.reference_status == "ok" else None
        return Candidate(dispatch, settings, actual=self.failure.outputs, withheld=checked.withheld)

    def confirm(self, dispatch: Dispatch, best: Candidate, seconds: float) -> Candidate | None:
        """The dispatch with the outputs that belong to it, if it fails as the original does."""
        timeout = min(self.run.timeout, max(seconds, 1))
        dispatch = dispatch.with_recording({}, self.failure.dispatch.recorder if self._keeps_recorder else None)
        # First, since a step that makes the shader endless or wild must never reach a GPU.
        inspection = self._inspect(dispatch, best, timeout)
        if not self._is_as_sound(inspection, best):
            return None
        if self.failure.source == "recording":
            return self._with_recording(dispatch, inspection.evaluation)
        candidate = self._with_reference(dispatch, inspection.evaluation)
        if self.failure.checked.verdict == "timeout":
            timeout = min(self.run.timeout, SHORT_TIMEOUT)
        return self.on_device(candidate, timeout, inspection.evaluation) if self.device else candidate

    def on_device(self, candidate: Candidate, timeout: float, evaluation: Evaluation | None = None) -> Candidate | None:
        """The candidate with what the device wrote, if it fails as the original does."""
        assert self.device
        wanted = self.failure.checked
        execution = self.device.run(candidate.dispatch, replace(self.run, timeout=timeout))
        if execution.executed != wanted.executed or (execution.status == "ok") != (wanted.verdict == "mismatch"):
            return None
        if execution.status == "crash" and _symptoms(execution.reason) != _symptoms(wanted.reason):
            return None
        examined = judge(candidate.dispatch, execution, CompareOptions("reference", timeout=timeout), evaluation)
        if examined.judgement.verdict != wanted.verdict:
            return None
        return replace(candidate, actual={} if examined.withheld else execution.outputs, examined=examined)

    def _inspect(self, dispatch: Dispatch, best: Candidate, timeout: float) -> Inspection:
        """Gives up on a step that takes far longer than those before it, since that has likely made a loop endless."""
        if not best.settings:
            timeout = min(self.run.timeout, SHORT_TIMEOUT)
        elif dispatch.groups == best.dispatch.groups:  # Other workgroups may well be far more work.
            timeout = min(timeout, _LEAST_WORK + 4 * self._usual_work)
        size, hardware = self.settings.subgroup_size, self.settings.hardware
        inspection = inspect(
            dispatch, self._checked_on, timeout=timeout, subgroup_size=size, hardware=hardware, follow_loops=False
        )
        if inspection.evaluation.status == "ok":
            # It falls slowly, since one quick candidate says little about the next.
            earlier = self._usual_work if math.isfinite(self._usual_work) else 0
            self._usual_work = max(inspection.evaluation.work, 0.9 * earlier)
        return inspection

    def _is_as_sound(self, inspection: Inspection, best: Candidate) -> bool:
        """A step that gives the shader a fault of its own would turn a driver's bug into nobody's."""
        original, kinds = self.failure.checked, {each.kind for each in inspection.findings}
        if not kinds <= {each.kind for each in original.findings} or (self.fault and self.fault.kind not in kinds):
            return False
        if inspection.evaluation.status != "ok":
            return best.settings is None and self.device is not None
        if len(inspection.unchecked) > len(original.unchecked) or (inspection.suspicions and not original.notes):
            return False
        return _is_predictable(inspection.evaluation) or not best.is_predictable

    def _with_reference(self, dispatch: Dispatch, evaluation: Evaluation) -> Candidate:
        if evaluation.status != "ok":
            return Candidate(dispatch, None, "reference")
        withheld = why_withheld(dispatch, Execution("ok", "reference", evaluation.outputs), evaluation=evaluation)
        if not (withheld or self._keeps_recorder):
            dispatch = dispatch.with_recording(evaluation.outputs, REFERENCE)
        elif dispatch.recording:
            dispatch = dispatch.with_recording({}, dispatch.recorder)
        is_predictable = _is_predictable(evaluation)
        return Candidate(dispatch, self.settings, "reference", is_predictable=is_predictable, withheld=withheld)

    def _with_recording(self, dispatch: Dispatch, evaluation: Evaluation) -> Candidate | None:
        """The recorded bytes count for the dispatch only where it is sure to compute what the original did."""
        original, footprint = self.failure.dispatch, Candidate(dispatch, self.settings).footprint
        whole = self.evaluation
        if footprint is None or whole is None:
            return None
        outputs = {}
        for index, recorded in original.recording.items():
            size, chosen = dispatch.memories[index].size, footprint.written[index]
            if not size:
                continue
            right, content = whole.outputs[index].read()[:size], dispatch.memories[index].before.read()
            if index in evaluation.outputs and ((evaluation.outputs[index].read() != right) & chosen).any():
                return None
            # A write that strayed can be pinned on no workgroup. Where the host was writing too, it is none.
            if dispatch.groups == original.groups and not original.memories[index].host_active:
                chosen = chosen | (recorded.read()[:size] != right)
            outputs[index] = InMemory(np.where(chosen, recorded.read()[:size], content))
        cut = dispatch.with_recording(outputs, original.recorder)
        is_wrong = self.examine(cut, outputs, evaluation).judgement.verdict == "mismatch"
        return Candidate(cut, self.settings, actual=outputs) if is_wrong else None


def _symptoms(message: str) -> str:
    """Two crashes count as one if they have the same signal, error and assertion."""
    return public_failure("crash", message)


def _is_predictable(evaluation: Evaluation) -> bool:
    return not (evaluation.tainted_branches or evaluation.reaching())
