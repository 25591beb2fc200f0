"""Runs every check of a whole run, and brings the findings and blame of its dispatches up to date."""

from collections.abc import Mapping
from dataclasses import replace

from tracetool.checks.base import registered_run_checks
from tracetool.checks.facts import Facts
from tracetool.checks.probe import Probed
from tracetool.checks.run import Run
from tracetool.trace.events import Dispatched
from tracetool.trace.model import Trace
from tracetool.verdict.blame import blame
from tracetool.verdict.findings import Checked
from tracetool.verdict.results import Judgement, is_pass


def check_run(
    trace: Trace, facts: Mapping[int, Facts], timeout: float, probes: dict[object, Probed] | None = None
) -> Run:
    """`probes` are those of an earlier run with the same dispatches."""
    run = Run(trace, facts, timeout, {} if probes is None else probes)
    checks = [check(run) for check in registered_run_checks()]
    for position, event in run.writers.steps():
        run.queues[position] = run.synchronization.queue
        if isinstance(event, Dispatched):
            run.positions[event.index] = position
        for check in checks:
            check.step(position, event)
        run.synchronization.add(position, event)
    for check in checks:
        check.finish()
    return run


def with_run_findings(run: Run, index: int, checked: Checked) -> Checked:
    """The result of a dispatch alone, with what the run adds to it and takes from it."""
    evidence, added = run.facts[index].evidence, [each.charge for each in run.charges.get(index, ())]
    is_judged = evidence.has_result or run.facts[index].touches is None
    is_clean = is_pass(checked.verdict) or not is_judged
    # A finding that explains a wrong or undecided result has a consequence.
    withdrawn = run.withdrawn.get(index, ()) if is_clean or index in run.downstream else ()
    checked = replace(checked, notes=(*checked.notes, *run.notes.get(index, ())))
    if not (added or withdrawn or index in run.downstream):
        return checked
    kept = [each for each in evidence.charges if (each.finding.kind, each.finding.instruction) not in withdrawn]
    evidence = replace(evidence, charges=(*kept, *added))
    faults = evidence.faults
    if not (is_judged or checked.unchecked):
        evidence = replace(evidence, judgement=without_recording(has_findings=bool(faults)))
        checked = replace(checked, verdict=evidence.judgement.verdict, reason=evidence.judgement.reason)
    who, sentence = blame(evidence)
    if not (is_clean or faults) and index in run.downstream:
        who, sentence = "undetermined", f"{run.downstream[index]}, so settle that first."
    elif added and faults == added and is_clean and evidence.has_result:
        sentence = f"{added[0].sentence}. The device computed this dispatch rightly from the inputs that it got."
    return replace(checked, findings=tuple(each.finding for each in faults), blame=who, evidence=sentence)


def without_recording(*, has_findings: bool) -> Judgement:
    if has_findings:
        return Judgement("inconclusive", "there is no recording to judge")
    return Judgement("match", "there is no recording to judge, so only the shader was checked")
