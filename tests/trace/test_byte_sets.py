"""Sets of bytes and labels on bytes, against plain masks."""

import numpy as np

from tracetool.trace.byte_sets import ByteLabels, ByteSet

SIZE = 24


def masks(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        start, end = sorted(rng.integers(0, SIZE + 1, 2))
        yield (np.arange(SIZE) >= start) & (np.arange(SIZE) < end) & (rng.random(SIZE) < rng.choice([0.5, 1]))


def test_sets_combine_as_masks_do():
    every = list(masks(40))
    for a in every:
        first = ByteSet.of_mask(a)
        assert (first.mask(0, SIZE) == a).all() and first.size == a.sum()
        assert first == ByteSet.of_starts(np.flatnonzero(a), 1)
        assert first.shifted(-5) == ByteSet.of_mask(a[5:])
        for b in every:
            second = ByteSet.of_mask(b)
            assert [first & second, first | second, first - second] == [*map(ByteSet.of_mask, (a & b, a | b, a & ~b))]


def test_labels_are_those_of_an_array():
    labels, plain = ByteLabels(), np.full(SIZE, -1)
    every = masks(600)
    for number, (assigned, asked) in enumerate(zip(every, every, strict=True)):
        labels.assign(ByteSet.of_mask(assigned), number % 5 - 1)
        plain[assigned] = number % 5 - 1
        wanted = {label: ByteSet.of_mask(asked & (plain == label)) for label in set(plain[asked])}
        assert dict(labels.split(ByteSet.of_mask(asked))) == wanted
