"""`layout-dependent` and `subgroup-size`: outputs that change when a device makes another of its free choices."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from tracetool.checks.locations import first_location
from tracetool.checks.watching import Watched, against, watch
from tracetool.checks.writers import with_writer
from tracetool.reference.evaluation import Evaluation, Settings, evaluate
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.trace.model import Dispatch, Kernel, Outputs
from tracetool.verdict.findings import Finding, Location
from tracetool.verdict.views import View

_SIZES = (32, 8, 64, 16)
"""What devices have."""
_ELEMENT_ACCESSES = {"OpAccessChain": 0, "OpInBoundsAccessChain": 0, "OpCompositeExtract": 0, "OpCompositeInsert": 1}


class UnfinishedError(Exception):
    """A further run did not end, so its check was not made."""


def layout_faults(dispatch: Dispatch, first: Watched) -> list[Finding]:
    assert dispatch.kernel
    if not first.evaluation.uses_layout:
        return []
    settings = replace(first.settings, layout="scattered", bounds=False)
    second = evaluate(dispatch, settings)
    if second.status != "ok":
        raise UnfinishedError(f"another layout of matrix elements: {second.reason}")
    difference = _difference(dispatch, first.evaluation, second.outputs, settings)
    if not difference:
        return []
    view, index, count = difference
    message = (
        f"{count:,} of the output's elements change when the elements of a matrix are dealt to the invocations in "
        "another way, which each device chooses for itself"
    )
    finding = Finding("layout-dependent", message, _element_access(dispatch.kernel.shader.module))
    return [with_writer(finding, dispatch, first.settings, view, index)]


def size_faults(dispatch: Dispatch, first: Watched) -> list[Finding]:
    """For a kernel that states no subgroup size, and so may be given any."""
    assert dispatch.kernel
    given, location = first.evaluation.subgroup_size, _subgroup_use(dispatch.kernel.shader.module)
    advice = "; if the dispatch is written for one size, the trace should state its `subgroup_size`"
    for settings in _other_sizes(dispatch.kernel, first):
        second, size = watch(dispatch, settings), settings.subgroup_size
        if second.evaluation.status != "ok":
            raise UnfinishedError(f"subgroups of {size} invocations: {second.evaluation.reason}")
        if bool(first.findings) != bool(second.findings):
            good, bad = (size, given) if first.findings else (given, size)
            fault = (first.findings or second.findings)[0]
            message = f"works with subgroups of {good} invocations, and with {bad} {fault.message} ({fault.kind})"
            return [replace(fault, kind="subgroup-size", message=message + advice, confined=False)]
        if first.findings:
            continue
        if difference := _difference(dispatch, first.evaluation, second.evaluation.outputs, settings):
            view, index, count = difference
            message = (
                f"{count:,} of the output's elements differ between subgroups of {given} and of {size} invocations"
            )
            finding = Finding("subgroup-size", message + advice, location)
            return [with_writer(finding, dispatch, first.settings, view, index)]
    return []


def intended_size(dispatch: Dispatch, first: Watched) -> list[Finding]:
    """For a kernel that does not give its recording with the size that it states: whether it does with another."""
    assert dispatch.kernel
    for settings in _other_sizes(dispatch.kernel, first):
        if gives_recording(dispatch, settings):
            message = (
                f"gives the expected output with subgroups of {settings.subgroup_size} invocations, "
                f"and is given {first.evaluation.subgroup_size}"
            )
            return [Finding("subgroup-size", message, _subgroup_use(dispatch.kernel.shader.module))]
    return []


def likeliest_size(dispatch: Dispatch, first: Watched) -> Watched:
    """For a recording of a device that was free to choose the size: the run that agrees with it best."""
    assert dispatch.kernel
    others = (watch(dispatch, replace(each, bounds=True)) for each in _other_sizes(dispatch.kernel, first))
    clean = None
    for each in chain([first], others):
        if each.evaluation.status == "ok" and not each.findings:
            if fits_recording(dispatch, each.evaluation):
                return each
            clean = clean or each
    return clean or first


def gives_recording(dispatch: Dispatch, settings: Settings) -> bool:
    return fits_recording(dispatch, evaluate(dispatch, replace(settings, bounds=True)))


def fits_recording(dispatch: Dispatch, evaluation: Evaluation) -> bool:
    if evaluation.status != "ok":
        return False
    return against(dispatch, dispatch.recording, evaluation).judgement.verdict in ("identical", "match")


def _other_sizes(kernel: Kernel, first: Watched) -> Iterator[Settings]:
    reflection, given = kernel.reflection, first.evaluation.subgroup_size
    whole = reflection.workgroup_size[0] if reflection.matrices or kernel.full_subgroups else math.prod(_SIZES)
    sizes = [size for size in _SIZES if size != given and whole % size == 0]
    for size in sizes if first.uses_subgroups else ():
        yield replace(first.settings, subgroup_size=size, bounds=False)


def _difference(
    dispatch: Dispatch, first: Evaluation, outputs: Outputs, settings: Settings
) -> tuple[View, int, int] | None:
    """The first element that differs by more than rounding, and how many in its view do.

    The two runs may add in different orders, so each must lie outside the bounds of the other.
    """
    views = [each for each in against(dispatch, outputs, first).views if each.wrong.any()]
    second = evaluate(dispatch, replace(settings, bounds=True)) if views else None
    if second is None or second.status != "ok":
        return None
    reverse = {each.view: each for each in against(dispatch, first.outputs, second).views}
    for each in views:
        wrong = each.wrong
        if other := reverse.get(each.view):
            wrong = wrong & (other.wrong | other.undecided)
        if wrong.any():
            return each.view, int(wrong.argmax()), int(wrong.sum())
    return None


def _element_access(module: Module) -> Location | None:
    def is_element_access(instruction: Instruction) -> bool:
        place = _ELEMENT_ACCESSES.get(instruction.op)
        if place is None:
            return False
        type = module.definition(module.definition(instruction.operands[place]).type)
        if type.op == "OpTypePointer":
            type = module.definition(type.operands[1])
        indexes = len(instruction.operands) - place - 1
        while type.op == "OpTypeArray" and indexes:
            type, indexes = module.definition(type.operands[0]), indexes - 1
        return type.op.startswith("OpTypeCooperativeMatrix") and indexes > 0

    return first_location(module, is_element_access)


def _subgroup_use(module: Module) -> Location | None:
    def is_subgroup_use(instruction: Instruction) -> bool:
        built_in = module.decoration("BuiltIn", instruction.operands[0]) if instruction.op == "OpLoad" else None
        if built_in is not None:
            return "Subgroup" in grammar.name_of("BuiltIn", built_in)
        return instruction.op.startswith(("OpGroupNonUniform", "OpSubgroup", "OpCooperativeMatrixLength"))

    return first_location(module, is_subgroup_use)
