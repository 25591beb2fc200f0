"""Chooses the versions to test, and finds the changes that they prove. A version is its position in the list."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from tracetool.lazy_dataclass import dataclass
from tracetool.workflows.bisect.criteria import Criterion


@dataclass(frozen=True, order=True)
class Boundary:
    before: int
    after: int
    broke: bool
    subjects: tuple[int, ...]
    """Each was measured at both positions, and differs."""


@dataclass(frozen=True)
class Search:
    boundaries: list[Boundary]
    followed: Sequence[int]
    others: list[Boundary]
    """Changes that the ends show, and that were not followed."""


def search(criterion: Criterion) -> Search:
    """Starts over until a whole pass needs no new run, since a late one can overturn a pass that came early."""
    while True:
        measurements = len(criterion.journal.measurements)
        found = _test_every(criterion) if criterion.options.every else _bisect(criterion)
        if len(criterion.journal.measurements) == measurements:
            return found


def _test_every(criterion: Criterion) -> Search:
    criterion.source.expect(*criterion.versions)
    for version in criterion.versions:
        criterion.measure(version, criterion.indices)
    positions = range(len(criterion.versions))
    return Search(_boundaries(criterion, positions, criterion.subjects()), criterion.indices, [])


def _bisect(criterion: Criterion) -> Search:
    changes = _test_ends(criterion)
    if not changes:
        return Search([], criterion.subjects() or criterion.indices, [])
    first, *others = sorted(changes, key=lambda change: not change.broke)
    return Search([_narrow(criterion, first)], first.subjects, others)


def _test_ends(criterion: Criterion) -> list[Boundary]:
    """While the ends show no change, an end that cannot run a subject gives way to its neighbour."""
    versions = criterion.versions
    low, high = 0, len(versions) - 1
    criterion.source.expect(versions[high], versions[high // 2])
    criterion.measure(versions[low], criterion.indices)
    criterion.measure(versions[high], criterion.indices)
    open_low = open_high = criterion.subjects()
    while True:
        tested = sorted({*range(low + 1), *range(high, len(versions))})
        changes = _boundaries(criterion, tested, criterion.subjects(), outermost=True)
        open_low = [each for each in open_low if low < len(versions) - 1 and _level(criterion, low, each) is None]
        open_high = [each for each in open_high if high > 0 and _level(criterion, high, each) is None]
        if changes or not (open_low or open_high):
            return changes
        if open_low:
            low += 1
            criterion.source.expect(*versions[low + 1 : high][:1])
            criterion.measure(versions[low], open_low)
        else:
            high -= 1
            criterion.source.expect(*versions[low + 1 : high][-1:])
            criterion.measure(versions[high], open_high)


def _narrow(criterion: Criterion, change: Boundary) -> Boundary:
    before, after = change.before, change.after
    start = _joint_level(criterion, before, change.subjects)
    passed_over: set[int] = set()
    while candidates := [position for position in range(before + 1, after) if position not in passed_over]:
        middle = min(candidates, key=lambda position: abs(2 * position - before - after))
        if after - middle > 1:  # The upper half is never the smaller one.
            criterion.source.expect(criterion.versions[(middle + after) // 2])
        criterion.measure(criterion.versions[middle], change.subjects)
        level = _joint_level(criterion, middle, change.subjects)
        if level is None or start is None:
            passed_over.add(middle)
        elif level > start if change.broke else level < start:
            after = middle
        else:
            before = middle
    proved = [each for each in _boundaries(criterion, [before, after], change.subjects) if each.broke == change.broke]
    return Boundary(before, after, change.broke, proved[0].subjects if proved else ())


def _boundaries(
    criterion: Criterion, positions: Sequence[int], subjects: Sequence[int], *, outermost: bool = False
) -> list[Boundary]:
    """Finds where each subject's level changes between conclusive positions: neighbours, or the outermost two."""
    found = defaultdict(list)
    for subject in subjects:
        levels = [(at, level) for at in positions if (level := _level(criterion, at, subject)) is not None]
        for (before, old), (after, new) in pairwise(levels[:1] + levels[-1:] if outermost else levels):
            if old != new:
                found[before, after, new > old].append(subject)
    return sorted(Boundary(*place, tuple(changed)) for place, changed in found.items())


def _level(criterion: Criterion, position: int, subject: int) -> int | None:
    outcome = criterion.outcome(criterion.versions[position], subject)
    return outcome.level if outcome else None


def _joint_level(criterion: Criterion, position: int, subjects: Sequence[int]) -> int | None:
    """One failure fails a version, and it passes only if every subject does."""
    levels = {_level(criterion, position, subject) for subject in subjects}
    if 1 in levels:
        return 1
    return None if None in levels else levels.pop()
