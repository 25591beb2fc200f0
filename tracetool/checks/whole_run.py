"""Runs every check of a whole run, and brings the findings and blame of its dispatches up to date."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tracetool.checks.base import registered_run_checks
from tracetool.checks.facts import Facts
from tracetool.checks.probe import Probed
from tracetool.checks.run import Run, RunCharge
from tracetool.trace.byte_sets import NO_BYTES
from tracetool.trace.events import Dispatched
from tracetool.trace.model import Trace
from tracetool.verdict.blame import Evidence, blame
from tracetool.verdict.comparison import Examination
from tracetool.verdict.findings import Checked
from tracetool.verdict.results import Judgement, is_pass


def check_run(
    trace: Trace, facts: Mapping[int, Facts], timeout: float, probes: dict[object, Probed] | None = None
) -> Run:
    """`probes` are those of an earlier run with the same dispatches."""
    run = Run(trace, facts, timeout, {} if probes is None else probes)
    checks = [check(run) for check in registered_run_checks()]
    for position, event in run.writers.steps():
        if isinstance(event, Dispatched):
            run.positions[event.index] = position
        for check in checks:
            check.step(position, event)
        run.synchronization.add(position, event)
    for check in checks:
        check.finish()
    return run


def amended(run: Run, index: int, checked: Checked) -> Checked:
    """The result of a dispatch alone, with what the run adds to it and takes from it."""
    facts, added = run.facts[index], run.charges.get(index, [])
    is_clean = is_pass(checked.verdict) or (not facts.has_result and facts.touches is not None)
    # A finding that explains a wrong or undecided result has a consequence.
    withdrawn = run.withdrawn.get(index, set()) if is_clean else set()
    checked = replace(checked, notes=(*checked.notes, *run.notes.get(index, ())))
    if index in run.downstream and not is_clean and checked.blame == "shader":
        sentence = f"Its inputs come from the wrong result of dispatch {run.downstream[index]}, so settle that first."
        checked = replace(checked, blame="undetermined", evidence=sentence)
    if not (added or withdrawn):
        return checked
    kept = [each for each in facts.charges if (each.finding.kind, each.finding.instruction) not in withdrawn]
    charges = (*kept, *(each.charge for each in added))
    checked = replace(checked, findings=tuple(each.finding for each in charges))
    if not is_clean:
        return _with_blame_for_failure(checked, facts, added)
    judgement = Judgement(checked.verdict, checked.reason)
    if not (facts.has_result or checked.unchecked):
        judgement = without_recording(has_findings=bool(charges))
    who, sentence = blame(Evidence(Examination(judgement), None, charges, has_result=facts.has_result))
    if added and not kept and facts.has_result:
        sentence = f"{charges[0].sentence}. The device computed this dispatch rightly from the inputs that it got."
    return replace(checked, verdict=judgement.verdict, reason=judgement.reason, blame=who, evidence=sentence)


def without_recording(*, has_findings: bool) -> Judgement:
    if has_findings:
        return Judgement("inconclusive", "there is no recording to judge")
    return Judgement("match", "there is no recording to judge, so only the shader was checked")


def _with_blame_for_failure(checked: Checked, facts: Facts, added: Sequence[RunCharge]) -> Checked:
    if not added or checked.blame in ("shader", "application"):
        return checked
    for each in added:
        if facts.wrong and not any(part - each.spoiled.get(n, NO_BYTES) for n, part in facts.wrong.items()):
            sentence = f"{each.charge.sentence}, which reaches every element that is wrong."
            return replace(checked, blame=each.charge.rule.party, evidence=sentence)
    first = added[0].charge
    if checked.blame == "driver":
        sentence = (
            f"{first.sentence}, which does not explain this {checked.verdict}. If that stays once it is fixed, it is "
            "the driver's."
        )
        return replace(checked, blame="undetermined", evidence=sentence)
    if checked.verdict in ("inconclusive", "unsupported"):
        return replace(
            checked, blame=first.rule.party, evidence=f"{first.sentence}, so its result cannot be relied on."
        )
    return checked
