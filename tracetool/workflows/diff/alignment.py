"""Pairs the dispatches of two runs, in order, so that the pairs are as alike as they can be.

Runs repeat a few kernels many times, so a text diff of kernels would slip by whole steps. Here a pair also scores for
equal parameters and data. The best pairing is found in a window that moves along, so the time is linear in the length.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tracetool.workflows.diff.outlines import Outline

Pairing = tuple[int | None, int | None]

_WINDOW = 256
_WIDEST = 4096
# The first three make a pair possible: the shader, the bindings, and the name.
_WEIGHTS = (4, 1, 1, 3, 1, 2, 2, 2, 3, 2)
_POSSIBLE = 3
_SAME_KIND = 4
"""The score of a pair with the same shader, or with the same buffers."""
_RUN = 4


def align(first: Sequence[Outline], second: Sequence[Outline]) -> list[Pairing]:
    pairs: list[Pairing] = []
    start = 0
    while start < min(len(first), len(second)) and first[start].is_same(second[start]):
        pairs.append((start, start))
        start += 1
    ours, theirs = _features(first[start:], -1), _features(second[start:], -2)
    i = j = 0
    for end_i, end_j in [*_anchors(ours, theirs), (ours.shape[1], theirs.shape[1])]:
        if i < end_i or j < end_j:
            for a, b in _between(ours[:, i:end_i], theirs[:, j:end_j]):
                pairs.append((None if a is None else start + i + a, None if b is None else start + j + b))
        pairs.append((start + end_i, start + end_j))
        i, j = end_i + 1, end_j + 1
    return pairs[:-1]


def _features(outlines: Sequence[Outline], nameless: int) -> NDArray[np.int64]:
    """One row for each of `_WEIGHTS`, and a last one for all of the work and its inputs."""
    rows = [
        (
            *(form.shader, form.slots, hash(each.name) if each.name else nameless, form.layout, form.constants),
            *(each.parameters, *each.marks, each.inputs, each.outputs),
            hash((form.constants, form.layout, each.parameters, each.inputs)),
        )
        for each in outlines
        for form in [each.form]
    ]
    return np.ascontiguousarray(np.array(rows, np.int64).reshape(-1, len(_WEIGHTS) + 1).T)


def _anchors(ours: NDArray[np.int64], theirs: NDArray[np.int64]) -> list[tuple[int, int]]:
    """Work and inputs that each run has once, amid a few more that are equal. They bridge gaps of any length."""
    once = []
    for keys in (ours[-1], theirs[-1]):
        values, places, counts = np.unique(keys, return_index=True, return_counts=True)
        once.append((values[counts == 1], places[counts == 1]))
    _, left, right = np.intersect1d(once[0][0], once[1][0], assume_unique=True, return_indices=True)
    a, b = once[0][1][left], once[1][1][right]
    for step in range(1, _RUN):
        inside = (a + step < ours.shape[1]) & (b + step < theirs.shape[1])
        a, b = a[inside], b[inside]
        equal = ours[-1][a + step] == theirs[-1][b + step]
        a, b = a[equal], b[equal]
    return _longest_rising(sorted(zip(a.tolist(), b.tolist(), strict=True)))


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    ends: list[int] = []
    lengths = []
    for _, b in pairs:
        lengths.append(length := bisect_left(ends, b))
        ends[length : length + 1] = [b]
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(chosen):
            chosen.append(pair)
    return chosen[::-1]


def _between(ours: NDArray[np.int64], theirs: NDArray[np.int64]) -> Iterator[Pairing]:
    (_, n), (_, m), i, j, window = ours.shape, theirs.shape, 0, 0, _WINDOW
    while i < n and j < m:
        # The longer run gets room for its surplus. Otherwise it would pay to skip the rest of a step in the other.
        surplus = max(-_WIDEST, min((m - j) - (n - i), _WIDEST))
        scores = _scores(ours[:, i : i + window + max(-surplus, 0)], theirs[:, j : j + window + max(surplus, 0)])
        is_last = scores.shape == (n - i, m - j)
        path = list(_best_path(scores, None if is_last else window // 2))
        alike = sum(a is not None and b is not None and scores[a, b] >= _SAME_KIND for a, b in path)
        if not is_last and alike < window // 4 and window < _WIDEST:
            window *= 4
            continue
        yield from ((None if a is None else i + a, None if b is None else j + b) for a, b in path)
        i, j = i + sum(a is not None for a, _ in path), j + sum(b is not None for _, b in path)
        window = _WINDOW
    yield from ((a, None) for a in range(i, n))
    yield from ((None, b) for b in range(j, m))


def _scores(ours: NDArray[np.int64], theirs: NDArray[np.int64]) -> NDArray[np.uint8]:
    """0 for two that are no pair."""
    scores = np.zeros((ours.shape[1], theirs.shape[1]), np.uint8)
    for row, weight in enumerate(_WEIGHTS):
        if row == _POSSIBLE:
            possible = scores > 0
        scores += (ours[row][:, None] == theirs[row]).view(np.uint8) * np.uint8(weight)
    scores *= possible
    return scores


def _best_path(scores: NDArray[np.uint8], enough: int | None) -> Iterator[Pairing]:
    """Ends once it has passed `enough` dispatches of both runs. Of equal paths, it takes the one that pairs first."""
    n, m = scores.shape
    # The best total of the last i dispatches of one run and the last j of the other.
    best = np.zeros((n + 1, m + 1), np.int32)
    for row, above, current in zip(scores[::-1, ::-1], best[:-1], best[1:, 1:], strict=True):
        np.maximum.accumulate(np.maximum(above[:-1] + row, above[1:]), out=current)
    i = j = 0
    while i < n and j < m and (enough is None or min(i, j) < enough):
        total, score = best.item(n - i, m - j), scores.item(i, j)
        if score and total == best.item(n - i - 1, m - j - 1) + score:
            yield i, j
            i, j = i + 1, j + 1
        elif total == best.item(n - i - 1, m - j):
            yield i, None
            i += 1
        else:
            yield None, j
            j += 1
