"""From a wrong element of a device's run to the workgroup that causes it, and on to the departure."""

import math
from dataclasses import replace
from functools import partial

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.errors import UnsupportedError
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Settings, Triple
from tracetool.spirv.module import Module
from tracetool.spirv.unrolling import rolled
from tracetool.trace.model import Dispatch, Outputs, Shader
from tracetool.verdict.results import Verdict
from tracetool.workflows.explain.departure import DepartureSearch
from tracetool.workflows.explain.results import Departure, Explanation
from tracetool.workflows.explain.subject import Element, examine, first_wrong
from tracetool.workflows.explain.tape import Tape
from tracetool.workflows.explain.trial import Trial, box_of
from tracetool.workflows.explain.writers import writing_group
from tracetool.workflows.selection import Status, quiet


@dataclass(frozen=True)
class OnDevice:
    dispatch: Dispatch
    index: int
    execution: Execution
    settings: Settings
    device: Device
    run: RunOptions
    status: Status = quiet
    deadline: float = math.inf
    """After it, by `time.monotonic`, the device is given no further probes."""

    def explain_first_wrong(self) -> tuple[Explanation, Tape | None]:
        wrong = first_wrong(examine(self.dispatch, self.execution, self.settings, may_sample=True))
        return self.explain(wrong) if wrong else (Explanation(), None)

    def explain(self, element: Element) -> tuple[Explanation, Tape | None]:
        """With the tape of the workgroup that writes the element."""
        if element.why == "wrong" and (quicker := self._with_rolled_loops(element)):
            return quicker.explain(element)
        self.status("Running the workgroup on the reference", "")
        group = writing_group(self.dispatch, element.view.memory, element.byte, self.settings)
        try:
            own = self._trial(group) if group else None
            return self._explain(element, own), own.tape if own else None
        except UnsupportedError as error:
            verdict: Verdict | None = "unsupported" if element.why == "chosen" else None
            return Explanation(verdict, notes=(f"No departure was looked for: {error}.",)), None

    def _with_rolled_loops(self, element: Element) -> "OnDevice | None":
        """Each set of probes is a pipeline, which a CPU driver compiles far sooner so. The fault must stay as it is."""
        kernel = self.dispatch.kernel
        assert kernel
        module = kernel.shader.module
        code = tuple(map(rolled, module.instructions))
        if self.device.info.kind != "cpu" or code == tuple(module.instructions):
            return None
        shader = Shader(Module(module.header, code).to_bytes())
        dispatch = replace(self.dispatch, kernel=replace(kernel, shader=shader))
        execution = self.device.run(dispatch, self.run)
        is_same = self._bits(element, execution.outputs) == self._bits(element, self.execution.outputs)
        if (execution.status, execution.executed) != ("ok", self.execution.executed) or not is_same:
            return None
        return replace(self, dispatch=dispatch, execution=execution)

    def _explain(self, element: Element, own: Trial | None) -> Explanation:
        trial, verdict = own, self._find_symptom(own, element) if own else None
        if not (own and own.symptom):
            alone = own.baseline.outputs if own and own.alone else {}
            is_same = self._bits(element, alone) == self._bits(element, self.execution.outputs)
            if element.why == "chosen" and is_same and (verdict or not own):
                note = (
                    f"Workgroup {own.tape.group}, which writes it, is `{verdict}`."
                    if own
                    else "No workgroup writes it."
                )
                return Explanation(verdict, notes=(note,))
            whole = examine(self.dispatch, self.execution, self.settings, may_sample=False)
            if (wrong := first_wrong(whole, like=element)) is None:
                verdict = whole.judgement.verdict
                return Explanation(verdict, notes=(f"As a whole, dispatch {self.index} is `{verdict}`.",))
            if (wrong.view.memory, wrong.byte) != (element.view.memory, element.byte):
                return self.explain(wrong)[0]
            trial = self._from_others(own, wrong)
        if trial is None:
            return Explanation("mismatch", notes=("No workgroup should write it, and none does so by itself.",))
        status = partial(self.status, "Reading values from the device")
        found = DepartureSearch(trial, self.index, status, self.deadline).run()
        if isinstance(found, Departure):
            return Explanation("mismatch", departure=found, runs=trial.runs)
        return Explanation("mismatch", range=found, runs=trial.runs)

    def _find_symptom(self, trial: Trial, element: Element) -> Verdict | None:
        """Runs the workgroup by itself. Of its wrong elements, the one that is asked about comes first.

        It must be wrong in the whole run too, or it is a fault of running alone. The verdict is then None.
        """
        examined = trial.judge_alone()
        if not (examined and (wrong := first_wrong(examined, like=element))):
            return examined.judgement.verdict if examined else None
        trial.look_for(wrong.view, wrong.index)
        if trial.symptom and trial.symptom.is_also_in(self.execution.outputs):
            return "mismatch"
        trial.symptom = None
        return None

    def _trial(self, group: Triple) -> Trial:
        return Trial(self.dispatch, group, self.settings, self.device, self.run)

    def _bits(self, element: Element, outputs: Outputs) -> bytes:
        memory = element.view.memory
        content = outputs.get(memory, self.dispatch.memories[memory].before)
        return content.read_range(element.byte, element.byte + element.view.type.size).tobytes()

    def _from_others(self, own: Trial | None, element: Element) -> Trial | None:
        """For an element that its own workgroup gets right by itself: another may store there, or all must run."""
        group = self._overwriter(element)
        is_other = group and not (own and own.tape.group == group)
        if (
            group
            and is_other
            and self._find_symptom(other := self._trial(group), element) == "mismatch"
            and other.symptom
        ):
            return other
        if own:
            own.use_whole(self.execution)
            own.look_for(element.view, element.index)
        return own

    def _overwriter(self, element: Element) -> Triple | None:
        """A workgroup that leaves the wrong bits in the element by itself, found by halving."""
        dispatch, wrong = self.dispatch.with_recording({}, None), self._bits(element, self.execution.outputs)
        if wrong == self._bits(element, {}):
            return None
        base, groups = dispatch.base_group, dispatch.groups
        while math.prod(groups) > 1:
            axis = groups.index(max(groups))
            half = groups[axis] // 2
            lower = base, with_axis(groups, axis, half)
            upper = with_axis(base, axis, base[axis] + half), with_axis(groups, axis, groups[axis] - half)
            for base, groups in (lower, upper):
                box = box_of(dispatch, base, groups)
                if box and self._bits(element, self.device.run(box, self.run).outputs) == wrong:
                    break
            else:
                return None
        return base


def with_axis(triple: Triple, axis: int, value: int) -> Triple:
    x, y, z = (value if index == axis else each for index, each in enumerate(triple))
    return x, y, z
