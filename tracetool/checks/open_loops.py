"""Telling a loop that seems endless from a dispatch that is only too much work for the reference.

endless_loop.py finds the loops for which there is a proof.
"""

from dataclasses import replace

from tracetool.checks.base import ObservedRun
from tracetool.checks.endless_loop import EndlessLoop
from tracetool.checks.locations import location_of
from tracetool.reference import evaluate
from tracetool.text import plural
from tracetool.trace.model import Dispatch
from tracetool.verdict.blame import OpenLoop

ENDLESS_TURNS = 20_000
"""One invocation of a real kernel leaves its loop before this many turns."""
_LONG_TURNS = 20_000
WATCHDOG_TURNS = 500_000_000
"""At a few cycles each, these take the 2 s that Windows gives a submission."""
_SHARE_OF_TIMEOUT = 0.25
_LEAST_SECONDS = 0.25
_EXTRA_SECONDS = 5.0
"""Spent only where the pace promises enough turns in that time, so that a short timeout too can tell."""


def open_loop(dispatch: Dispatch, first: ObservedRun) -> OpenLoop | None:
    """After a timeout, runs the workgroup that was looping once more: alone and unwatched, which is far quicker."""
    assert dispatch.kernel
    loops = next(each for each in first.checks if isinstance(each, EndlessLoop))
    for finding in loops.found.values():
        return OpenLoop(f"{finding.invocation} never leaves the loop at {finding.instruction}", True)
    looping = first.evaluation.looping
    if looping is None:
        return None
    where = location_of(dispatch.kernel.shader.module, looping.site)
    if (length := loops.lengths.get(looping.site, 0)) >= _LONG_TURNS:
        return _counted(f"The loop at {where} takes about {length:,} turns in one invocation", length)
    is_waiting = looping.site in loops.waiting
    # Alone, a workgroup that waits for an earlier one would wait for ever in a correct shader too.
    group = dispatch.base_group if is_waiting else looping.invocation.group
    seconds = max(first.settings.timeout * _SHARE_OF_TIMEOUT, _LEAST_SECONDS)
    settings = replace(first.settings, groups=[group], bounds=False)
    alone = evaluate(dispatch, replace(settings, timeout=seconds))
    if alone.looping and max(looping.turns, alone.looping.turns) < ENDLESS_TURNS:
        needed = seconds * ENDLESS_TURNS / alone.looping.turns
        if needed < _EXTRA_SECONDS:
            alone = evaluate(dispatch, replace(settings, timeout=min(1.5 * needed, _EXTRA_SECONDS)))
    if alone.status != "timeout" and is_waiting and group != looping.invocation.group:
        sentence = (
            f"In the loop at {where}, {looping.invocation} waits for another workgroup. Vulkan does not promise that "
            "the other makes progress meanwhile, so a device may hang there, as the reference does. Bound the wait, "
            "or split the work into two dispatches."
        )
        return OpenLoop("", False, sentence, is_waiting=True)
    if alone.status != "timeout":
        return None
    site, who, turns, _ = max(looping, alone.looping or looping, key=lambda each: each.turns)
    where = location_of(dispatch.kernel.shader.module, site)
    if site in loops.waiting and (alone.looping or looping).holds_up_subgroups:
        sentence = (
            f"In the loop at {where}, {who} may be waiting for another subgroup, which cannot go on meanwhile on the "
            "reference. Vulkan does not promise that it does on a device either. Wait at a barrier instead."
        )
        return OpenLoop("", False, sentence, is_waiting=True)
    waits = ", waiting for other invocations that need not make progress" if site in loops.waiting else ""
    description = f"{who} is still in the loop at {where} after {plural(turns, 'turn')}{waits}"
    return OpenLoop(description, turns >= ENDLESS_TURNS, is_waiting=site in loops.waiting)


def _counted(fact: str, length: int) -> OpenLoop:
    if length >= WATCHDOG_TURNS:
        return OpenLoop("", True, f"{fact}, longer than a GPU's watchdog waits. Check its bound, or split the work.")
    advice = "If a smaller dispatch finishes, a watchdog ended this one. --timeout gives the reference longer"
    return OpenLoop("", False, f"{fact}, which is more than the reference got through. {advice}.")
