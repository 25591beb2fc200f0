"""Prints where a chained replay departs from the recording, and how the difference grows."""

from collections.abc import Sequence

from tracetool.cli.printing import plural, print_table, say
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
        name = f" ({first.name})" if first.name else ""
        say(f"The run first departs at dispatch {first.index}{name}.")
        shown = _excerpt(drifting)
        print_table([("dispatch", "name", "verdict", "differing", "relative error", ""), *map(_row, shown)], "  ")
        if len(shown) < len(drifting):
            say(f"  These are {len(shown)} of the {len(drifting):,} dispatches that differ; --json has them all.")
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
    for note in notes[:_NOTES]:
        say(note)
    if len(notes) > _NOTES:
        say(f"... and {len(notes) - _NOTES:,} more notes; --json has them all")


def _excerpt(drifting: list[tuple[Replayed, Drift]]) -> list[tuple[Replayed, Drift]]:
    """The first few, the jumps, and even steps from there to the last."""
    if len(drifting) <= _ROWS:
        return drifting
    jumps = [place for place, (_, drift) in enumerate(drifting) if drift.onset][: _ROWS // 2]
    steps = _ROWS // 3
    spaced = [(len(drifting) - 1) * step // steps for step in range(1, steps + 1)]
    return [drifting[place] for place in sorted({0, 1, 2, *jumps, *spaced})]


def _row(entry: tuple[Replayed, Drift]) -> tuple[object, ...]:
    dispatch, drift = entry
    error = "withheld" if drift.relative_error is None else f"{float(drift.relative_error):.2g}"
    differing = f"{drift.differing:,} of {drift.compared:,}"
    return dispatch.index, dispatch.name, dispatch.verdict, differing, error, _ONSETS[drift.onset]
