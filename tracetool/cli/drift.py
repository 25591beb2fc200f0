"""Prints where a chained replay or a second run departs from a recording, and how the difference grows."""

from collections.abc import Sequence

from tracetool.cli.printing import in_full, plural, print_table, say
from tracetool.text import dispatch_title
from tracetool.verdict.results import DispatchResult
from tracetool.workflows.chain.drift import Drift
from tracetool.workflows.replay import Replayed

_ROWS = 20
_NOTES = 5
_ONSETS = {"first": "first departure", "jump": "jump", None: ""}


def print_chain(dispatches: Sequence[Replayed]) -> None:
    links = [(each, each.chain) for each in dispatches if each.chain]
    drifting = [(each, link.drift) for each, link in links if link.drift and link.drift.differing]
    if drifting:
        first = drifting[0][0]
        say(f"The run first departs at {dispatch_title(first.index, first.name)}.")
        print_growth(drifting)
    if fed := sum(link.inputs_differ for _, link in links):
        say(f"{plural(fed, 'dispatch')} got other inputs than the recorded ones. The verdict is for those inputs.")
    if unordered := sum(bool(link.unordered_with) for _, link in links):
        say(f"No barrier orders {plural(unordered, 'dispatch')} after earlier ones with overlapping bindings.")
    if skipped := sum(link.skipped for _, link in links):
        say(
            f"The chain has gaps: {plural(skipped, 'command')} did not run, and the recording stands in. "
            "`capture --all` records every dispatch."
        )
    notes = [f"dispatch {each.index}: {note}" for each, link in links for note in link.notes]
    for note in in_full(notes, _NOTES):
        say(note)


def print_growth(drifting: Sequence[tuple[DispatchResult, Drift]], *more: str) -> None:
    """`more` names further fields of the results, each for a column."""
    shown = _excerpt(drifting)
    heading = ("dispatch", "name", "verdict", *more, "differing", "relative error", "")
    print_table([heading, *(_row(*each, more) for each in shown)], "  ")
    if len(shown) < len(drifting):
        say(f"  These are {len(shown)} of the {len(drifting):,} dispatches that differ; --json has them all.")


def _excerpt(drifting: Sequence[tuple[DispatchResult, Drift]]) -> Sequence[tuple[DispatchResult, Drift]]:
    """The first few, the jumps, and even steps from there to the last."""
    if len(drifting) <= _ROWS:
        return drifting
    jumps = [place for place, (_, drift) in enumerate(drifting) if drift.onset][: _ROWS // 2]
    steps = _ROWS // 3
    spaced = [(len(drifting) - 1) * step // steps for step in range(1, steps + 1)]
    return [drifting[place] for place in sorted({0, 1, 2, *jumps, *spaced})]


def _row(dispatch: DispatchResult, drift: Drift, more: Sequence[str]) -> tuple[object, ...]:
    error = "withheld" if drift.relative_error is None else f"{float(drift.relative_error):.2g}"
    differing = f"{drift.differing:,} of {drift.compared:,}"
    further = (getattr(dispatch, each) for each in more)
    return dispatch.index, dispatch.name, dispatch.verdict, *further, differing, error, _ONSETS[drift.onset]
