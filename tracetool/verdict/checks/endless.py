"""Telling a shader that never ends from one that is only too much work for the reference."""

import time
from dataclasses import replace

from tracetool.devices.reference.evaluation import evaluate
from tracetool.trace.model import Dispatch
from tracetool.verdict.checks.locations import location_of
from tracetool.verdict.checks.watching import Watched

ENDLESS_TURNS = 20_000
"""One invocation of a real kernel leaves its loop before this many turns."""
_FIRST_SECONDS, _MOST_SECONDS = 0.5, 60.0


def endless_loop(dispatch: Dispatch, first: Watched) -> str:
    """After a timeout, follows the workgroup that was looping, alone, until it ends or has made enough turns."""
    assert dispatch.kernel
    looping, seconds, start = first.evaluation.looping, _FIRST_SECONDS, time.monotonic()
    while looping and looping[2] < ENDLESS_TURNS:
        left = _MOST_SECONDS - (time.monotonic() - start)
        if left < _FIRST_SECONDS:
            return ""
        settings = replace(first.settings, groups=[looping[1].group], bounds=False, timeout=min(seconds, left))
        looping = evaluate(dispatch, settings).looping
        seconds *= 1.5 * ENDLESS_TURNS / looping[2] if looping else 1
    if not looping:
        return ""
    site, who, turns = looping
    return f"{who} is still in the loop at {location_of(dispatch.kernel.shader.module, site)} after {turns:,} turns"
