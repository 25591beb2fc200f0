"""Tells whether an input differs only in what earlier dispatches wrote differently."""

from collections import deque
from itertools import islice

import numpy as np

from tracetool.trace.model import Memory
from tracetool.workflows.diff.contents import differing_elements
from tracetool.workflows.diff.pairs import Pair
from tracetool.workflows.diff.supplied import Input

_WORD = 4
_KEPT = 4096
_TRIED = 16
"""So many outputs are kept for each allocation, and so many read for one input. An older one counts as unknown."""


class Inheritance:
    """Keeps where the differing outputs are, and none of their data."""

    def __init__(self) -> None:
        self._keys: set[tuple[str, str]] = set()
        self._outputs: dict[int, deque[tuple[Memory, Memory]]] = {}

    def add(self, pair: Pair) -> None:
        if not pair.has_same_layout:
            return
        for ours, theirs in zip(pair.first.memories, pair.second.memories, strict=True):
            if not (ours.after and theirs.after) or ours.after.key == theirs.after.key:
                continue
            # What differed there before, and was left alone, is not this dispatch's doing.
            if ours.before.key == theirs.before.key or (ours.before.key, theirs.before.key) in self._keys:
                self._keys.add((ours.after.key, theirs.after.key))
            if ours.allocation is not None:
                self._outputs.setdefault(ours.allocation, deque(maxlen=_KEPT)).appendleft((ours, theirs))

    def explains(self, pair: Pair, input: Input) -> bool:
        keys = input.ours.data.key, input.theirs.data.key
        if keys in self._keys:
            return True
        memory = pair.first.memories[input.memory]
        if memory.allocation not in self._outputs or input.ours.size % _WORD:
            return False
        base = memory.allocation_offset + input.ours.offset
        for first, ours, theirs in differing_elements(input.ours, input.theirs, _WORD):
            start, left = base + first * _WORD, ours != theirs
            stop = start + ours.nbytes
            near = (
                each
                for each in self._outputs[memory.allocation]
                if each[0].allocation_offset < stop and start < each[0].allocation_offset + each[0].size
            )
            for outputs in islice(near, _TRIED):
                if not left.any():
                    break
                offset = outputs[0].allocation_offset
                low, high = (
                    max(-((start - offset) // _WORD), 0),
                    min((offset + outputs[0].size - start) // _WORD, left.size),
                )
                part = start + low * _WORD - offset, start + max(high, low) * _WORD - offset
                before = [each.before.read_range(*part).view(np.uint32) for each in outputs]
                after = [(each.after or each.before).read_range(*part).view(np.uint32) for each in outputs]
                written = (before[0] != after[0]) | (before[1] != after[1])
                left[low:high] &= ~(written & (after[0] == ours[low:high]) & (after[1] == theirs[low:high]))
            if left.any():
                return False
        if input.ours.size == memory.size:
            self._keys.add(keys)
        return True
