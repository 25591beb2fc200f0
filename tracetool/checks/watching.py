"""One run of the reference with every observer."""

from dataclasses import dataclass, replace

from tracetool.checks.alignment import Alignment
from tracetool.checks.bounds import Bounds
from tracetool.checks.overflow import Overflow
from tracetool.checks.races import Races
from tracetool.checks.undefined import Undefined
from tracetool.checks.uniformity import Uniformity
from tracetool.reference.evaluation import Evaluation, Settings, evaluate
from tracetool.trace.model import Dispatch, Outputs
from tracetool.verdict.compare import CompareOptions, Examination, examine
from tracetool.verdict.findings import Finding


@dataclass(frozen=True)
class Watched:
    settings: Settings
    evaluation: Evaluation
    findings: tuple[Finding, ...]
    """Causes before their effects: a race, for one, also leaves values undefined."""
    doubts: tuple[str, ...]
    overflow: Overflow
    uses_subgroups: bool
    """Whether outputs or findings may be others with another subgroup size."""


def watch(dispatch: Dispatch, settings: Settings) -> Watched:
    uniformity, bounds, alignment = Uniformity(dispatch), Bounds(dispatch), Alignment(dispatch)
    races, overflow = Races(dispatch), Overflow(dispatch)
    evaluation = evaluate(dispatch, replace(settings, observers=(uniformity, bounds, alignment, races, overflow)))
    reaching = evaluation.reaching()
    findings = (
        *uniformity.findings,
        *bounds.faults({each.site for each in reaching}, {each.origin.site for each in evaluation.tainted_branches}),
        *alignment.findings,
        *races.findings,
        *Undefined(dispatch).faults(evaluation.tainted_branches, reaching, known=uniformity.found),
    )
    uses_subgroups = evaluation.uses_subgroups or races.relies_on_subgroups
    return Watched(settings, evaluation, findings, tuple(races.doubts.values()), overflow, uses_subgroups)


def against(dispatch: Dispatch, outputs: Outputs, evaluation: Evaluation) -> Examination:
    """Compares whichever outputs are given with this run of the reference."""
    return examine(dispatch, {**evaluation.outputs, **outputs}, CompareOptions(against="reference"), evaluation)
