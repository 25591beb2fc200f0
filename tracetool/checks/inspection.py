"""Every check of one dispatch's shader. None needs Vulkan."""

from dataclasses import dataclass

from tracetool.checks.endless import OpenLoop, open_loop
from tracetool.checks.portability import (
    UnfinishedError,
    fits_recording,
    intended_size,
    layout_faults,
    likeliest_size,
    size_faults,
)
from tracetool.checks.shapes import partial_subgroups
from tracetool.checks.validity import validate
from tracetool.checks.watching import Watched, against, watch
from tracetool.reference.evaluation import Evaluation, Settings
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch
from tracetool.verdict.findings import Finding


@dataclass(frozen=True)
class Inspection:
    evaluation: Evaluation
    """With bounds, for `compare` to use again."""
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    """What could not be checked, and why. The shader is clean only if this is empty too."""
    doubts: tuple[str, ...] = ()
    """What may be a fault."""
    loop: OpenLoop | None = None
    notes: tuple[str, ...] = ()


def inspect(
    dispatch: Dispatch, *, timeout: float = DEFAULT_TIMEOUT, subgroup_size: int | None = None, follow_loops: bool = True
) -> Inspection:
    """`timeout` is for each run of the reference. `subgroup_size` is the device's, for a kernel that states none.

    After a timeout, `follow_loops` spends a quarter of it again, and up to 5 s, to tell whether a loop is endless.
    """
    kernel = dispatch.kernel
    if kernel is None or dispatch.unsupported is not None:
        reason = dispatch.unsupported or "the shader was not recorded"
        validity = validate(kernel.shader, timeout) if kernel else None
        invalid = (validity,) if isinstance(validity, Finding) else ()
        return Inspection(Evaluation("unsupported", reason), invalid, (f"what the shader does: {reason}",))

    if subgroup_size and kernel.reflection.matrices and kernel.reflection.workgroup_size[0] % subgroup_size:
        subgroup_size = None
    first = watch(dispatch, Settings(kernel.subgroup_size or subgroup_size, timeout=timeout))
    # The application knew which sizes its device has, and the trace does not say. So another size proves no fault.
    is_size_unknown = bool(dispatch.recorder and not first.settings.subgroup_size)
    if is_size_unknown:
        first = likeliest_size(dispatch, first)

    evaluation, validity = first.evaluation, validate(kernel.shader, timeout)
    findings, doubts = [*partial_subgroups(kernel), *first.findings], list(first.doubts)
    unchecked = [validity] if isinstance(validity, str) else []
    notes: list[str] = []
    if evaluation.status != "ok":
        advice = "; --timeout gives it longer" * (evaluation.status == "timeout")
        unchecked.insert(0, f"what the shader does: {evaluation.reason}{advice}")
    elif all(dispatch.groups):
        try:
            findings = layout_faults(dispatch, first) + findings
            if not is_size_unknown:
                findings = _size_faults(dispatch, first) + findings
            elif not (dispatch.recording and fits_recording(dispatch, evaluation)):
                doubts += [each.message for each in size_faults(dispatch, first)]
        except UnfinishedError as error:
            unchecked.append(str(error))
        if first.overflow.suspects:
            views = [each.view for each in against(dispatch, {}, evaluation).views]
            overflows, notes = first.overflow.faults(evaluation, first.settings, views)
            findings += overflows
    findings += [validity] if isinstance(validity, Finding) else []
    loop = open_loop(dispatch, first) if follow_loops else None
    return Inspection(evaluation, tuple(findings), tuple(unchecked), tuple(doubts), loop, tuple(notes))


def _size_faults(dispatch: Dispatch, first: Watched) -> list[Finding]:
    assert dispatch.kernel
    if dispatch.kernel.subgroup_size is None:
        return size_faults(dispatch, first)
    # A device's recording is made with the stated size. If it fits another, that is no fault of the shader.
    if dispatch.recording and dispatch.recorder is None and first.uses_subgroups:
        verdict = against(dispatch, dispatch.recording, first.evaluation).judgement.verdict
        if verdict == "mismatch" or (verdict == "inconclusive" and first.findings):
            return intended_size(dispatch, first)
    return []
