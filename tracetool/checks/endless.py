"""Telling a loop that seems endless from a dispatch that is only too much work for the reference.

endless_loop.py finds the loops for which there is a proof.
"""

from dataclasses import replace

from tracetool.checks.base import ObservedRun
from tracetool.checks.locations import location_of
from tracetool.reference import evaluate
from tracetool.text import plural
from tracetool.trace.model import Dispatch
from tracetool.verdict.blame import OpenLoop

ENDLESS_TURNS = 20_000
"""One invocation of a real kernel leaves its loop before this many turns."""
_SHARE_OF_TIMEOUT = 0.25
_LEAST_SECONDS = 0.25
_EXTRA_SECONDS = 5.0
"""Spent only where the pace promises enough turns in that time, so that a short timeout too can tell."""


def open_loop(dispatch: Dispatch, first: ObservedRun) -> OpenLoop | None:
    """After a timeout, runs the workgroup that was looping once more: alone and unwatched, which is far quicker."""
    assert dispatch.kernel
    for charge in first.charges if first.evaluation.stopped_at else ():
        if charge.finding.kind == "endless-loop":
            return OpenLoop(f"{charge.finding.invocation} never leaves the loop at {charge.finding.instruction}", True)
    looping = first.evaluation.looping
    if looping is None:
        return None
    seconds = max(first.settings.timeout * _SHARE_OF_TIMEOUT, _LEAST_SECONDS)
    settings = replace(first.settings, groups=[looping.invocation.group], bounds=False)
    alone = evaluate(dispatch, replace(settings, timeout=seconds))
    if alone.looping and max(looping.turns, alone.looping.turns) < ENDLESS_TURNS:
        needed = seconds * ENDLESS_TURNS / alone.looping.turns
        if needed < _EXTRA_SECONDS:
            alone = evaluate(dispatch, replace(settings, timeout=min(1.5 * needed, _EXTRA_SECONDS)))
    if alone.status != "timeout":
        return None
    site, who, turns = max(looping, alone.looping or looping, key=lambda each: each.turns)
    where = location_of(dispatch.kernel.shader.module, site)
    return OpenLoop(f"{who} is still in the loop at {where} after {plural(turns, 'turn')}", turns >= ENDLESS_TURNS)
