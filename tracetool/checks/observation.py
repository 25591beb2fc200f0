"""Runs the reference with all checks as observers, and compares runs that make other choices a device might make."""

from collections.abc import Iterator
from dataclasses import replace

from tracetool.checks.base import ObservedRun, registered_checks
from tracetool.devices.base import DeviceInfo
from tracetool.reference import Evaluation, Settings, evaluate
from tracetool.trace.model import Dispatch, Outputs
from tracetool.verdict.footprint import Footprint
from tracetool.verdict.per_element import against_reference
from tracetool.verdict.prediction import predict
from tracetool.verdict.results import is_pass
from tracetool.verdict.subgroup_sizes import other_sizes
from tracetool.verdict.views import View


def observe(dispatch: Dispatch, settings: Settings, device: DeviceInfo | None = None) -> ObservedRun:
    fitting = (each for each in registered_checks() if dispatch.reflection or not each.needs_reflection)
    checks = tuple(check(dispatch, settings, device) for check in fitting)
    footprint = Footprint(dispatch)
    prediction = predict(dispatch, replace(settings, observers=(*checks, footprint), tries_layout=True))
    run = ObservedRun(settings, prediction.evaluation, prediction.races, checks, footprint)
    for check in checks:
        check.conclude(run)
    return run


def other_subgroup_sizes(
    dispatch: Dispatch, run: ObservedRun, span: tuple[int, int] | None = None
) -> Iterator[Settings]:
    assert dispatch.kernel
    for size in other_sizes(dispatch.kernel, run.evaluation.subgroup_size, span) if run.uses_subgroups else ():
        yield replace(run.settings, subgroup_size=size, bounds=False)


def gives_recording(dispatch: Dispatch, settings: Settings) -> bool:
    return fits_recording(dispatch, evaluate(dispatch, replace(settings, bounds=True)))


def fits_recording(dispatch: Dispatch, evaluation: Evaluation) -> bool:
    return is_pass(against_reference(dispatch, dispatch.recording, evaluation, narrows=True).verdict)


def first_difference(
    dispatch: Dispatch, first: Evaluation, outputs: Outputs, settings: Settings
) -> tuple[View, int, int] | None:
    """The first element of a second run that differs by more than rounding, and how many in its view do.

    The two runs may add in different orders, so each must lie outside the bounds of the other.
    """
    views = [each for each in against_reference(dispatch, outputs, first).views if each.wrong.any()]
    second = evaluate(dispatch, replace(settings, bounds=True)) if views else None
    if second is None or second.status != "ok":
        return None
    reverse = {each.view: each for each in against_reference(dispatch, first.outputs, second).views}
    for each in views:
        wrong = each.wrong
        if other := reverse.get(each.view):
            wrong = wrong & (other.wrong | other.undecided)
        if wrong.any():
            return each.view, int(wrong.argmax()), int(wrong.sum())
    return None
