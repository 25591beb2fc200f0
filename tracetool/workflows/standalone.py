"""Makes the chained dispatches of a hand-written trace stand alone, so that one can be cut out or exported."""

from dataclasses import replace

from tracetool.devices.base import RunOptions
from tracetool.devices.reference import ReferenceDevice
from tracetool.trace.model import Trace
from tracetool.verdict.comparison import CompareOptions
from tracetool.verdict.judge import judge
from tracetool.workflows.chain import resolved


def standalone(trace: Trace, indices: list[int], timeout: float) -> Trace:
    """The reference computes their inputs. Expected values stay only if earlier rounding cannot explain them."""
    run, options = RunOptions(timeout), CompareOptions(timeout=timeout)
    fed = resolved(trace, None, run, indices)
    if fed is trace:
        return trace
    dispatches = list(fed.dispatches)
    for index in indices:
        dispatch = dispatches[index]
        dispatches[index] = replace(dispatch, upstream=None)
        if dispatch.upstream and dispatch.recording:
            examined = judge(dispatch, ReferenceDevice().run(dispatch, run), options)
            if examined.judgement.verdict != "mismatch":
                dispatches[index] = dispatch.with_recording({}, None)
    return replace(fed, dispatches=tuple(dispatches))
