"""What a report says about a failure, or about a trace that has none."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

from tracetool.checks.inspection import inspect
from tracetool.checks.locations import location_of
from tracetool.devices.base import Device, RunOptions
from tracetool.reference.evaluation import evaluate
from tracetool.text import byte_size
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Trace
from tracetool.verdict.compare import CompareOptions, examine
from tracetool.verdict.results import EXIT_CODES, worst
from tracetool.verdict.shape_inference import patterns_of
from tracetool.workflows.minimize import Minimized
from tracetool.workflows.minimize.footprint import first_wrong_writer
from tracetool.workflows.minimize.leftovers import leftovers_of_all
from tracetool.workflows.minimize.survey import Failure, Survey
from tracetool.workflows.report import sections
from tracetool.workflows.report.sections import shown
from tracetool.workflows.report.story import Line, Story, WrongOutput

TRACKER_LIMIT = 25_000_000
"""GitHub's, in bytes."""


def _attachment(size: int) -> str:
    limit = f"GitHub's limit of {TRACKER_LIMIT // 10**6} MB"
    if size <= TRACKER_LIMIT:
        return f"trace.zip has {byte_size(size)}, within {limit}."
    return f"trace.zip has {byte_size(size)}, which is over {limit}: share it by a link instead."


def story_without_failure(trace: Trace, found: Survey, device: Device | None, size: int | None) -> Story:
    rows = sections.rows_of(trace, found)
    verdict = worst(each.verdict if each else "inconclusive" for each in found.results.values())
    verdict = worst([verdict, "inconclusive"]) if found.unconfirmed else verdict
    has_passed = EXIT_CODES[verdict] == 0
    evidence = "Every result is within what a correct device may produce."
    if not device and not all(trace.dispatches[index].recording for index in found.results):
        evidence = "No shader has a fault, and no recorded result is wrong. Some results are not recorded."
    if not has_passed:
        reason = next((each.reason for each in found.results.values() if each and EXIT_CODES[each.verdict]), "")
        evidence = f"Not every dispatch could be judged: {shown(reason or 'the time budget ran out')}."
    recorders = dict.fromkeys(each.recorder for each in trace.dispatches)
    facts = [("Device", sections.device_text(device.info.recorder("native")))] if device else []
    facts += [("Recorded on", sections.device_text(each)) for each in list(recorders)[:3] if each]
    left_out = (
        "There is no trace.zip: without a failure nothing can be cut, and the whole trace is too large to attach."
    )
    return Story(
        "No failure was found",
        *(verdict, sections.STANDINGS[EXIT_CODES[verdict]], "none" if has_passed else "undetermined", evidence),
        facts=(*facts, *_closing_facts(trace)),
        tally=sections.tally_of(rows),
        rows=rows,
        attachment=left_out if size is None else _attachment(size),
        data=(*(leftovers_of_all(len(rows)) if size else ()), "The two pages hold no values from any buffer."),
    )


def _closing_facts(trace: Trace) -> list[tuple[str, str]]:
    return [*(("Note", shown(note)) for note in trace.notes[:5]), ("tracetool", version("tracetool"))]


def story_of_failure(trace: Trace, found: Survey, minimized: Minimized, device: Device | None, size: int) -> Story:
    failure, cut = minimized.failure, minimized.dispatch
    checked, original = failure.checked, failure.dispatch
    ran_on = None
    if device and failure.source in ("device", "difference"):
        ran_on = device.info.recorder("lowered" if checked.executed == "lowered" else "native")
    facts = [("Device", sections.device_text(ran_on))] if ran_on else []
    if original.recorder and original.recorder != ran_on:
        facts.append(("Recorded on", sections.device_text(original.recorder)))
    name = f" ({shown(original.name, 80)})" * bool(original.name)
    facts += [("Dispatch", f"{failure.index}{name}"), *sections.dispatch_facts(original)]
    facts.append(
        ("In trace.zip", f"workgroups {sections.groups_text(cut)}; {sections.buffers_text(cut) or 'no buffers'}")
    )

    # The pages must not give away what minimizing has removed. Then the values shown are those of the cut case.
    shows_original = failure.source != "device" or minimized.is_whole
    views = minimized.examination.views if minimized.examination else ()
    wrong = sections.wrong_outputs(views, checked.patterns, with_values=shows_original)
    wrong_in_cut, listing = _cut_case(minimized, with_outputs=not shows_original)

    rows = sections.rows_of(trace, found)
    maker = ran_on or original.recorder
    is_finding = failure.source == "shader"
    what = checked.findings[0].kind if is_finding else checked.verdict
    where = f" on {shown(maker.device, 80)}" if maker and not is_finding else ""
    return Story(
        f"{what.capitalize()} in dispatch {failure.index}{name}{where}",
        *(checked.verdict, sections.STANDINGS[EXIT_CODES[checked.verdict]], checked.blame, shown(checked.evidence)),
        facts=(*facts, *_closing_facts(trace)),
        tally=sections.tally_of(rows),
        rows=rows,
        attachment=_attachment(size),
        data=(*(shown(line) for line in minimized.leftovers.lines), _values_in_pages(wrong, wrong_in_cut)),
        reason=shown(checked.reason) if checked.verdict != "mismatch" and not is_finding else "",
        wrong=wrong,
        wrong_in_cut=wrong_in_cut,
        findings=sections.faults(checked.findings),
        unchecked=tuple(map(shown, checked.unchecked)),
        listing=listing,
    )


def _cut_case(minimized: Minimized, *, with_outputs: bool) -> tuple[tuple[WrongOutput, ...], tuple[Line, ...]]:
    """The wrong outputs and the marked shader of the dispatch in trace.zip."""
    cut = minimized.dispatch
    if cut.kernel is None:
        return (), ()
    remarks: dict[int, str] = {}
    wrong: tuple[WrongOutput, ...] = ()
    if minimized.failure.checked.verdict == "mismatch" and minimized.settings:
        settings = minimized.settings
        evaluation = evaluate(cut, settings)
        examined = examine(cut, {**evaluation.outputs, **minimized.actual}, CompareOptions("reference"), evaluation)
        if writer := first_wrong_writer(cut, examined.judgement.buffers, settings):
            remarks[location_of(cut.kernel.shader.module, writer.site).position] = "stores the first wrong element"
        if with_outputs:
            patterns = patterns_of(cut, examined.views, settings.subgroup_size, settings.timeout)
            # Only the place: among zeros and ones, what the wrong values have in common is chance.
            places = [replace(each.pattern, sentence=each.pattern.sentence.partition("; ")[0]) for each in patterns]
            patterns = tuple(replace(each, pattern=place) for each, place in zip(patterns, places, strict=True))
            wrong = sections.wrong_outputs(examined.views, patterns, with_values=True)
    findings = minimized.failure.checked.findings
    if findings and cut.kernel != minimized.failure.dispatch.kernel:
        findings = inspect(cut, timeout=minimized.timeout, follow_loops=False).findings
    remarks |= {each.instruction.position: each.kind for each in findings if each.instruction}
    return wrong, sections.listing(cut.kernel.shader, remarks)


def _values_in_pages(wrong: Sequence[WrongOutput], wrong_in_cut: Sequence[WrongOutput]) -> str:
    pictured = sum(each.values for output in wrong for each in output.maps)
    if pictured:
        listed = sum(len(output.samples) for output in wrong)
        return (
            f"Of the original's output values, report.md shows {listed}, and report.html up to {pictured + listed:,}."
        )
    if wrong:
        return "Of the original's outputs, the two pages show the pattern and size of the errors, and list no values."
    return "The two pages hold no values from the original's buffers."


def reproducing_command(failure: Failure, device_spec: str | None, run: RunOptions) -> str:
    """It names the device only if anyone can have that: an index or a path means nothing on another machine."""
    if failure.source == "shader" or (failure.source == "recording" and failure.dispatch.recorder):
        return "tracetool check trace.zip"
    words = ["tracetool replay trace.zip"]
    if device_spec and re.fullmatch(r"reference|lavapipe(@[0-9.]+)?", device_spec):
        words.append(f"--device {device_spec}")
    elif failure.source == "recording":
        words.append("--device reference")
    if failure.checked.verdict == "timeout" and run.timeout != DEFAULT_TIMEOUT:
        words.append(f"--timeout {run.timeout:g}")
    return " ".join(words)
