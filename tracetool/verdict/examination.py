"""The verdict on outputs whose bits are not the expected ones. docs/verdicts.md gives the rules."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tracetool.checks.races import Races
from tracetool.reference.evaluation import Evaluation, Settings, default_subgroup_size, evaluate
from tracetool.reference.lanes import Array
from tracetool.reference.layouts import Layout
from tracetool.reference.observers import FAULTS
from tracetool.trace.data import same_bytes
from tracetool.trace.model import Dispatch, Kernel, Outputs
from tracetool.verdict.allowed import Allowed, allowed_in
from tracetool.verdict.compare import CompareOptions, Examination, ViewComparison, recorded_outputs
from tracetool.verdict.difference import describe, tolerated_error
from tracetool.verdict.results import Judgement, Verdict
from tracetool.verdict.views import View, views_of

_USUAL_SIZES = (32, 8, 64, 16)
_OTHER_LAYOUTS: tuple[Layout, ...] = ("scattered", "columns")


@dataclass(frozen=True)
class _Judged:
    compared: ViewComparison
    undecided: str = ""
    """Why, if any element is."""
    recording_alone: bool = False
    """Of the wrong elements, only the recorded values are outside the bounds."""


@dataclass(frozen=True)
class _Case:
    dispatch: Dispatch
    outputs: Outputs
    options: CompareOptions
    recorded: Outputs

    @property
    def unrecorded(self) -> list[int]:
        wanted = {*self.dispatch.written, *(self.dispatch.recording.keys() & self.outputs.keys())}
        return sorted(wanted - self.recorded.keys())

    @property
    def memories(self) -> list[int]:
        return sorted({*self.recorded, *(() if self.options.against == "recorded" else self.unrecorded)})


def examination(dispatch: Dispatch, outputs: Outputs, options: CompareOptions, given: Evaluation | None) -> Examination:
    case = _Case(dispatch, outputs, options, recorded_outputs(dispatch, options))
    if given:
        return _examine(case, given)
    if not _needs_reference(case):
        return _examine(case, None)
    if dispatch.kernel is None or dispatch.unsupported is not None:
        return _examine(case, evaluate(dispatch))

    settings = Settings(_device_size(dispatch.kernel, options), timeout=options.timeout)
    examined = _run_and_examine(case, settings)
    first = examined.evaluation
    assert first
    if examined.judgement.verdict != "mismatch" or first.status != "ok" or options.exact or options.has_tolerances:
        return examined
    if first.uses_subgroups and not dispatch.kernel.subgroup_size and not options.subgroup_size:
        # Nobody has said which size the device gave the kernel, so any would do.
        for size in _USUAL_SIZES:
            if size != first.subgroup_size and _can_have(dispatch.kernel, size):
                other = _run_and_examine(case, replace(settings, subgroup_size=size))
                if other.judgement.verdict in ("identical", "match"):
                    return other
    width, *rest = dispatch.kernel.reflection.workgroup_size
    if first.uses_subgroups and width % first.subgroup_size and max(rest) > 1:
        reason = "the workgroup's rows are not whole subgroups, so each device chooses which invocations share one"
        return _undecided(examined, reason)
    if first.uses_layout and _depends_on_layout(dispatch, first, settings):
        reason = "the result depends on which invocation holds which element of a matrix, which each device chooses"
        return _undecided(examined, reason)
    return examined


def _needs_reference(case: _Case) -> bool:
    if set(case.memories) - case.recorded.keys():
        return True
    if case.options.exact:
        return False
    for index, wanted in case.recorded.items():
        if wanted is not case.outputs[index] and not same_bytes(wanted.read(), case.outputs[index].read()):
            # Stated tolerances are for floats, and only a run shows whether words hold some.
            views = views_of(case.dispatch, index)
            untyped = any(view.type.kind != "float" and not (view.buffer and view.buffer.type) for view in views)
            if not case.options.has_tolerances or (untyped and _has_floats(case.dispatch)):
                return True
    return False


def _can_have(kernel: Kernel, size: int) -> bool:
    reflection = kernel.reflection
    return not (reflection.matrices or kernel.full_subgroups) or reflection.workgroup_size[0] % size == 0


def _device_size(kernel: Kernel, options: CompareOptions) -> int:
    given = options.subgroup_size
    return kernel.subgroup_size or (given if given and _can_have(kernel, given) else default_subgroup_size(kernel))


def _run_and_examine(case: _Case, settings: Settings) -> Examination:
    """The reference runs in lockstep, where a race has one outcome. So its bounds prove nothing for a racy shader."""
    derived = not (case.options.exact or case.options.has_tolerances)
    races = Races(case.dispatch)
    examined = _examine(case, evaluate(case.dispatch, replace(settings, observers=[races] * derived)))
    if examined.judgement.verdict == "match" and races.findings:
        return _undecided(examined, "the shader has a race, so no bound holds; `tracetool check` shows it")
    if examined.judgement.verdict == "mismatch" and races.findings:
        reason = "the shader has a race, so the device may not be at fault; `tracetool check` shows it"
        return replace(examined, judgement=replace(examined.judgement, reason=reason))
    return examined


def _depends_on_layout(dispatch: Dispatch, first: Evaluation, settings: Settings) -> bool:
    return any(
        allowed.check_bounds(allowed.view.bits(output.read())).outside.any()
        for layout in _OTHER_LAYOUTS
        for index, output in evaluate(dispatch, replace(settings, layout=layout, bounds=False)).outputs.items()
        for allowed in allowed_in(dispatch, first, index)
    )


def _undecided(examined: Examination, reason: str) -> Examination:
    return replace(examined, judgement=replace(examined.judgement, verdict="inconclusive", reason=reason))


def _examine(case: _Case, evaluation: Evaluation | None) -> Examination:
    judged: list[_Judged] = []
    ran = evaluation if evaluation and evaluation.status == "ok" else None
    for index in case.memories:
        actual, recorded = case.outputs[index].read(), case.recorded[index].read() if index in case.recorded else None
        if ran and index in ran.outputs:
            for allowed in allowed_in(case.dispatch, ran, index):
                expected = None if recorded is None else allowed.view.bits(recorded)
                judged.append(_by_reference(case.options, allowed, expected, allowed.view.bits(actual)))
        elif recorded is not None:
            for view in views_of(case.dispatch, index):
                judged.append(_unaided(case, evaluation, view, view.bits(recorded), view.bits(actual)))

    verdict, reason = _verdict(case, evaluation, judged)
    views = [each.compared for each in judged]
    views = [each for each in views if not each.view.stray or each.wrong.any() or each.undecided.any()]
    buffers = (describe(each.view, each.expected, each.actual, each.wrong) for each in views)
    return Examination(Judgement(verdict, reason, tuple(buffers)), tuple(views), evaluation)


def _verdict(case: _Case, evaluation: Evaluation | None, judged: list[_Judged]) -> tuple[Verdict, str]:
    if wrong := [each for each in judged if each.compared.wrong.any()]:
        alone = all(each.recording_alone for each in wrong)
        return "mismatch", "the expected values are outside the bounds, and the actual ones within" * alone
    if undecided := next((each for each in judged if each.undecided), None):
        return "inconclusive", f"{_extent(undecided.compared)} cannot be judged: {undecided.undecided}"
    if case.unrecorded and case.options.against == "recorded":
        return "inconclusive", "a buffer that it writes has no recorded output"
    if case.unrecorded and evaluation and evaluation.status != "ok":
        return "inconclusive", f"there is nothing to compare with: {evaluation.reason}"
    same = all(np.array_equal(each.compared.expected, each.compared.actual) for each in judged)
    if evaluation and (case.unrecorded or not (same or case.options.has_tolerances)):
        faults = [str(each) for each in evaluation.tainted_branches if each.origin.kind in FAULTS]
        faults += [str(each) for each in evaluation.reaching() if each.kind in FAULTS]
        if faults:
            return "inconclusive", f"the result is undefined: {faults[0]}"
    return "identical" if same else "match", ""


def _extent(compared: ViewComparison) -> str:
    view = compared.view
    found = describe(view, compared.expected, compared.actual, compared.undecided)
    error = found.max_abs_error
    size = f", off by up to {error if isinstance(error, str) else format(error, '.3g')}," if error else ""
    return f"{found.mismatched:,} of the elements of {view.buffer or f'memory {view.memory}'}{size}"


def _unaided(case: _Case, evaluation: Evaluation | None, view: View, expected: Array, actual: Array) -> _Judged:
    """By the user's rules, or else without the bounds that a failed `evaluation` should have given."""
    error = _stated_error(case.options, view, expected, actual)
    compared = ViewComparison(view, expected, actual, error > 1, np.zeros(view.count, bool), expected, expected, error)
    if not evaluation or case.options.exact or (case.options.has_tolerances and view.type.kind == "float"):
        return _Judged(compared)
    # No rounding and no order of invocations explains a difference in the results of plain integer code.
    if not compared.wrong.any() or view.stray or not (_has_floats(case.dispatch) or _has_atomics(case.dispatch)):
        return _Judged(compared)
    compared = replace(compared, wrong=compared.undecided, undecided=compared.wrong, error=np.zeros_like(error))
    return _Judged(compared, evaluation.reason)


def _stated_error(options: CompareOptions, view: View, expected: Array, actual: Array) -> Array:
    if options.exact or view.type.kind != "float" or not options.has_tolerances:
        return np.where(expected != actual, np.float32(np.inf), np.float32(0))
    return tolerated_error(expected, actual, view.type, options.rtol or 0.0, options.atol or 0.0, options.ulp or 0)


def _by_reference(options: CompareOptions, allowed: Allowed, recorded: Array | None, actual: Array) -> _Judged:
    expected, evaluation = allowed.reference if recorded is None else recorded, allowed.evaluation
    differs, recording_alone = expected != actual, False
    too_wide = stands_out = np.zeros(actual.size, bool)
    if options.exact or options.has_tolerances:
        error = _stated_error(options, allowed.view, expected, actual)
        undecided = differs & (allowed.origins != 0) & (error > 1) & (recorded is None)
        wrong, doubts = (error > 1) & ~undecided, evaluation.tainted_branches if recorded is None else ()
    else:
        sides = [allowed.check_bounds(each) for each in (actual, recorded) if each is not None]
        error, doubts = reduce(np.maximum, (side.error for side in sides)), evaluation.tainted_branches
        wrong = differs & (error > 1)
        if recorded is not None:
            np.minimum(error, 1, out=error, where=~differs)
        recording_alone = recorded is not None and not (sides[0].outside & wrong).any()
        too_wide = allowed.too_wide(expected, actual) & ~wrong
        stands_out = allowed.stands_out(expected, actual) & ~wrong
        undecided = differs & ~wrong & reduce(np.logical_or, (side.unknown for side in sides), too_wide | stands_out)
    if recorded is None:
        undecided = undecided | (allowed.undefined & ~wrong)

    reason = ""
    # Where devices may choose, the reference took one legal way. Results that fit that way are right, but no other is
    # known to be wrong.
    blocking = [each for each in doubts if each.origin.kind in FAULTS or wrong.any() or undecided.any()]
    if blocking and differs.any():
        wrong, undecided, reason = np.zeros_like(wrong), undecided | differs, str(blocking[0])
    elif undecided.any():
        reason = _why_undecided(allowed, undecided, too_wide, stands_out)
    compared = ViewComparison(allowed.view, expected, actual, wrong, undecided, allowed.low, allowed.high, error)
    return _Judged(compared, reason, recording_alone)


def _why_undecided(allowed: Allowed, undecided: Array, too_wide: Array, stands_out: Array) -> str:
    if code := int(allowed.origins[undecided].max()):
        return str(allowed.evaluation.origins[code])
    if too_wide.any():
        return "the bound is too wide to tell right from wrong"
    if stands_out.any():
        return "that is within a wide bound, but far more than the errors of the other elements"
    return "no bound holds after an overflow, a NaN, or an operation on the bits of an inexact number"


def _has_floats(dispatch: Dispatch) -> bool:
    return not dispatch.reflection or not dispatch.kernel or any(dispatch.kernel.shader.module.declared("OpTypeFloat"))


def _has_atomics(dispatch: Dispatch) -> bool:
    assert dispatch.kernel
    return any(each.op.startswith("OpAtomic") for each in dispatch.kernel.shader.module.instructions)
