"""Judges the dispatches whose inputs differ already, each by the reference on its own inputs.

That finds a device's fault behind a difference in rounding. A `match` takes more: that nothing but rounding has set the
runs apart so far, and that the inputs differ only in what earlier dispatches wrote.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from tracetool.trace.model import Trace
from tracetool.verdict.comparison import CompareOptions
from tracetool.verdict.results import Judgement, is_pass
from tracetool.workflows.diff.pairs import Pair, judge_own_inputs, pair_up
from tracetool.workflows.diff.results import Diffed

DEFAULT_BUDGET = 10.0

_FIRST_JUMPS = 8
"""A fault is most likely at a jump, so the largest come before the other dispatches."""
_OVER_BUDGET = Judgement("inconclusive", "the reference did not get to it within --budget")


def judge_later(
    first: Trace, second: Trace, results: list[Diffed], followers: Sequence[int], options: CompareOptions, budget: float
) -> None:
    """Replaces the `results` at the places of the `followers`."""
    if not followers or not options.uses_bounds:
        return
    deadline = time.monotonic() + budget
    jumps = {place: drift for place in followers if (drift := results[place].drift) and drift.onset == "jump"}
    urgent = sorted(jumps, key=lambda place: -float(jumps[place].relative_error or 0))[:_FIRST_JUMPS]
    judged = dict.fromkeys([*urgent, *followers], _OVER_BUDGET)
    for place in judged:
        if (left := deadline - time.monotonic()) <= 0:
            break
        result = results[place]
        assert result.second_index is not None
        pair = pair_up(first.dispatches[result.index], second.dispatches[result.second_index])
        assert isinstance(pair, Pair)
        judged[place] = judge_own_inputs(pair, min(options.timeout, left))

    is_rounding = True
    for place, result in enumerate(results):
        if found := judged.get(place):
            if found.verdict == "mismatch":
                result = replace(result, verdict="mismatch", reason=found.reason, buffers=found.buffers, cause="device")
            elif found.verdict == "match" and is_rounding and result.cause == "inherited":
                result = replace(result, verdict="match", reason=found.reason)
            else:
                remark = "each result is right for its own inputs" if found.verdict == "match" else found.reason
                result = replace(result, reason=f"{result.reason}; {remark}")
            results[place] = result
        is_rounding = is_rounding and (is_pass(result.verdict) or not result.cause)
