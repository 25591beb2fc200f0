"""Runs every check on one dispatch. None needs Vulkan."""

from dataclasses import field, replace
from itertools import chain

from tracetool.checks.base import ObservedRun
from tracetool.checks.endless import open_loop
from tracetool.checks.facts import Facts
from tracetool.checks.observation import fits_recording, gives_recording, observe, other_subgroup_sizes
from tracetool.devices.base import DeviceInfo
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Evaluation, Hardware, Settings, hardware_of
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch
from tracetool.verdict.blame import BlameRule, Charge, OpenLoop
from tracetool.verdict.findings import Finding
from tracetool.verdict.subgroup_sizes import can_have_subgroups_of


@dataclass(frozen=True)
class Inspection:
    evaluation: Evaluation
    """With bounds, for the judge to use again."""
    charges: tuple[Charge, ...] = ()
    unchecked: tuple[str, ...] = ()
    """What could not be checked, and why. The shader is clean only if this is empty too."""
    suspicions: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    loop: OpenLoop | None = None
    facts: Facts = field(default_factory=Facts)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(charge.with_fix for charge in self.charges if not charge.rule.is_legal)


def inspect(
    dispatch: Dispatch,
    device: DeviceInfo | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    subgroup_size: int | None = None,
    hardware: Hardware | None = None,
    follow_loops: bool = True,
) -> Inspection:
    """`timeout` is for each run of the reference. `subgroup_size` is the device's, for a kernel that states none.

    `hardware` is by default that of the device, or else of the recording. After a timeout, `follow_loops` spends more
    work on telling whether a loop is endless.
    """
    kernel = dispatch.kernel
    if kernel is None:
        reason = dispatch.unsupported or "the shader was not recorded"
        return Inspection(Evaluation("unsupported", reason), unchecked=(f"what the shader does: {reason}",))
    if subgroup_size and not (dispatch.reflection and can_have_subgroups_of(kernel, subgroup_size)):
        subgroup_size = None
    hardware = hardware or hardware_of(device.recorder("native") if device else dispatch.recorder)
    run = observe(dispatch, Settings(kernel.subgroup_size or subgroup_size, timeout=timeout, hardware=hardware))
    if dispatch.recorder and not run.settings.subgroup_size:
        run = _with_likeliest_size(dispatch, run)
    elif device is None and dispatch.recording and dispatch.recorded_subgroup_range:
        run = _with_size_that_ran(dispatch, run)
    for check in run.checks:
        check.investigate(run, device)
    for check in run.checks:
        check.settle(run)

    evaluation, charges = run.evaluation, tuple(run.charges)
    if evaluation.stopped_at:
        evaluation = replace(evaluation, reason="the shader does not end")
    notes = [charge.description for charge in charges if charge.rule.is_legal and not charge.rule.is_quiet]
    unchecked = [text for check in run.checks for text in check.unchecked]
    if evaluation.status != "ok":
        advice = "; --timeout gives it longer" if evaluation.status == "timeout" and not evaluation.stopped_at else ""
        unchecked.insert(0, f"what the shader does: {evaluation.reason}{advice}")
    return Inspection(
        evaluation,
        charges,
        tuple(unchecked),
        tuple(text for check in run.checks for text in check.suspicions),
        tuple(text for check in run.checks for text in check.assumptions),
        (*notes, *(text for check in run.checks for text in check.notes)),
        open_loop(dispatch, run) if follow_loops else None,
        _facts_of(run),
    )


def _facts_of(run: ObservedRun) -> Facts:
    evaluation = run.evaluation
    faults = [each for each in run.charges if not each.rule.is_legal]
    spoiled = ((check.found.get(site), part) for check in run.checks for site, part in check.spoiled.items())
    return Facts(
        settings=replace(run.settings, bounds=False),
        touches=run.footprint.touches if evaluation.status == "ok" else None,
        is_exact=not evaluation.tainted_branches and all(each.finding.confined for each in faults),
        charges=tuple(
            Charge(each.with_fix, BlameRule(each.rule.name, each.rule.party, each.rule.can_crash)) for each in faults
        ),
        spoiled={(finding.kind, finding.instruction): part for finding, part in spoiled if finding and part},
        kept={check.kind: check.kept for check in run.checks if check.kept},
    )


def _with_size_that_ran(dispatch: Dispatch, reported: ObservedRun) -> ObservedRun:
    """For a recording of a driver that need not run the subgroup size that it reports."""
    others = list(other_subgroup_sizes(dispatch, reported, dispatch.recorded_subgroup_range))
    if not others or fits_recording(dispatch, reported.evaluation):
        return reported
    fitting = next((each for each in others if gives_recording(dispatch, each)), None)
    return observe(dispatch, replace(fitting, bounds=True)) if fitting else reported


def _with_likeliest_size(dispatch: Dispatch, first: ObservedRun) -> ObservedRun:
    """For a recording of a device that was free to choose the subgroup size: the run that agrees with it best."""
    others = (observe(dispatch, replace(each, bounds=True)) for each in other_subgroup_sizes(dispatch, first))
    clean = None
    for each in chain([first], others):
        if each.evaluation.status == "ok" and not each.findings:
            if fits_recording(dispatch, each.evaluation):
                return each
            clean = clean or each
    return clean or first
