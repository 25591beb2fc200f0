"""One workgroup on a device, and whether a run of it shows the fault."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Array, Settings, Triple
from tracetool.spirv.binary import Instruction
from tracetool.spirv.builder import Builder
from tracetool.spirv.module import Module
from tracetool.spirv.subgroups import built_in_inputs
from tracetool.spirv.usage import CHAINS
from tracetool.trace.model import Dispatch, Outputs, Shader
from tracetool.verdict.allowed import Allowed
from tracetool.verdict.comparison import CompareOptions, Examination
from tracetool.verdict.judge import judge
from tracetool.verdict.views import View, as_numbers
from tracetool.workflows.explain.dataflow import Dataflow
from tracetool.workflows.explain.fragments import device_layout
from tracetool.workflows.explain.tape import Tape

_SAME_PLACES = 0.8


@dataclass(frozen=True, eq=False)
class Symptom:
    """A wrong element, as the shader gives it without probes."""

    allowed: Allowed
    index: int
    bits: Array
    """Of the whole view."""
    is_alone: bool
    is_stored: bool
    """Whether the workgroup should store the element."""

    def shows_in(self, outputs: Outputs) -> bool:
        """Probes may change what is fused, so it need only be as wrong, or wrong along with the same others."""
        view, place = self.allowed.view, slice(self.index, self.index + 1)
        theirs = view.bits(outputs[view.memory].read())
        if theirs[self.index] == self.bits[self.index]:
            return True
        outside, arrays = self._outside(theirs), (theirs, self.bits, self.allowed.reference)
        new, old, right = (float(as_numbers(each[place], view.type)[0]) for each in arrays)
        if outside[self.index] and (abs(new - old) <= abs(old - right) / 8 or (np.isnan(new) and np.isnan(old))):
            return True
        # A fault that reads stale memory gives other values in each run, in much the same places.
        return self.is_alone and bool((outside & self._wrong).sum() > _SAME_PLACES * (outside | self._wrong).sum())

    def is_also_in(self, outputs: Outputs) -> bool:
        """For those of the whole dispatch, whose other workgroups store where the reference has not."""
        view = self.allowed.view
        theirs = view.bits(outputs[view.memory].read())
        if theirs[self.index] == self.bits[self.index]:
            return True
        patched = self.allowed.reference.copy()
        patched[self.index] = theirs[self.index]
        return self.is_stored and bool(self._outside(patched)[self.index])

    @cached_property
    def _wrong(self) -> Array:
        return self._outside(self.bits)

    def _outside(self, bits: Array) -> Array:
        return self.allowed.check_bounds(bits).outside


class Trial:
    def __init__(self, dispatch: Dispatch, group: Triple, settings: Settings, device: Device, run: RunOptions) -> None:
        self.device, self.run, self.runs = device, run, 0
        self.whole = dispatch.with_recording({}, None)
        self.alone = box_of(self.whole, group, (1, 1, 1))
        self.subject = self.alone or self.whole
        """What is instrumented."""
        self.tape = Tape(dispatch, group, settings)
        self.knows_layout = not self.tape.evaluation.uses_layout
        """Whether an invocation of the reference holds the same elements of a matrix as on the device."""
        if not self.knows_layout and (layout := device_layout(self.tape, self.subject, device, run)):
            self.tape, self.knows_layout = Tape(dispatch, group, replace(settings, layout=layout)), True
        self.symptom: Symptom | None = None

    @cached_property
    def baseline(self) -> Execution:
        return self.device.run(self.subject, self.run)

    def judge_alone(self) -> Examination | None:
        if self.alone is None:
            return None
        return judge(
            self.alone, self.baseline, CompareOptions("reference", timeout=self.run.timeout), self.tape.evaluation
        )

    def use_whole(self, execution: Execution) -> None:
        """For a fault that needs the other workgroups."""
        self.subject, self.alone = self.whole, None
        self.__dict__["baseline"] = execution

    def look_for(self, view: View, index: int) -> None:
        bits = view.bits(self.baseline.outputs[view.memory].read())
        stored = Dataflow(self.tape).store_to(
            view.memory, 0, view.offset + index * view.type.size, len(self.tape.positions)
        )
        self.symptom = Symptom(Allowed(view, self.tape.evaluation), index, bits, self.alone is not None, bool(stored))

    @property
    def is_left_unwritten(self) -> bool:
        """Whether the wrong element still has the bits that it had before."""
        assert self.symptom
        view, index = self.symptom.allowed.view, self.symptom.index
        return bool(view.bits(self.whole.memories[view.memory].before.read())[index] == self.symptom.bits[index])

    def execute(self, instrumented: Dispatch) -> Outputs | str:
        """The outputs, or why they tell nothing about the shader as it was."""
        execution, baseline = self.device.run(instrumented, self.run), self.baseline
        if execution.status != "ok":
            return f"with probes the verdict is {execution.status}: {execution.reason}"
        if (execution.executed, execution.subgroup_size) != (baseline.executed, baseline.subgroup_size):
            return "with probes the device runs the shader in another way"
        if self.symptom and not self.symptom.shows_in(execution.outputs):
            return "the fault goes away when more is read from the device"
        return execution.outputs


def box_of(dispatch: Dispatch, base: Triple, groups: Triple) -> Dispatch | None:
    """Only these workgroups, which still see the whole dispatch's NumWorkgroups. Instructions keep their order."""
    assert dispatch.kernel
    module = dispatch.kernel.shader.module
    frozen = module if groups == dispatch.groups else _with_group_count(module, dispatch.groups, groups)
    if frozen is None:
        return None
    kernel = dispatch.kernel if frozen is module else replace(dispatch.kernel, shader=Shader(frozen.to_bytes()))
    return replace(dispatch, kernel=kernel, base_group=base, groups=groups)


def _with_group_count(module: Module, groups: Triple, running: Triple) -> Module | None:
    """The module itself if it cannot tell the difference, since a driver has compiled that already."""
    variables = {id for id, name in built_in_inputs(module).items() if name == "NumWorkgroups"}
    if not variables:
        return module
    builder, code, axes = Builder(module), [], dict[int, int]()
    is_read_whole = False
    for each in module.instructions[len(module.preamble) :]:
        if each.op in CHAINS and each.base in variables:
            indexes = [module.definition(id) for id in each.indexes]
            if [one.op for one in indexes] != ["OpConstant"] or indexes[0].value > 2:
                return None
            axes[each.id] = indexes[0].value
        elif each.op == "OpLoad" and each.pointer in axes:
            constant = builder.declare("OpConstant", groups[axes[each.pointer]], type=each.type)
            each = Instruction("OpCopyObject", each.type, each.id, (constant,))
        elif each.op == "OpLoad" and each.pointer in variables:
            is_read_whole = True
            parts = [
                builder.declare("OpConstant", one, type=module.definition(each.type).component_type) for one in groups
            ]
            constant = builder.declare("OpConstantComposite", *parts, type=each.type)
            each = Instruction("OpCopyObject", each.type, each.id, (constant,))
        elif not module.is_non_semantic(each) and {*variables, *axes} & set(module.used_ids(each)):
            return None
        code.append(each)
    can_tell = is_read_whole or any(groups[axis] != running[axis] for axis in axes.values())
    return builder.build(code) if can_tell else module
