"""Moves a dispatch's buffers to where its counterpart has them. Allocators place the same buffers differently."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from tracetool.trace.data import Data, InMemory
from tracetool.trace.model import Dispatch


def placed_like(first: Dispatch, second: Dispatch) -> Dispatch | None:
    """Both are in binding order. None if the buffers differ in more than their places."""
    if any(each.address is not None or each.optimal for one in (first, second) for each in one.memories):
        return None
    if _slots(first) != _slots(second) or _overlaps(first) != _overlaps(second) or _has_stray_write(second):
        return None
    memories = []
    for index, memory in enumerate(first.memories):
        pairs = [(a, b) for a, b in zip(first.buffers, second.buffers, strict=True) if a.memory == index]
        sources = [second.memories[theirs.memory] for _, theirs in pairs]
        contents: list[Data] = []
        for is_after in (False, True) if any(each.after for each in sources) else (False,):
            content = memory.before.copy()
            for (ours, theirs), source in zip(pairs, sources, strict=True):
                data = (is_after and source.after) or source.before
                content[ours.range] = data.read_range(theirs.offset, theirs.offset + theirs.size)
            contents.append(InMemory(content))
        after, is_active = contents[1] if contents[1:] else None, any(each.host_active for each in sources)
        memories.append(replace(memory, before=contents[0], after=after, host_active=is_active))
    both = zip(first.buffers, second.buffers, strict=True)
    buffers = tuple(replace(theirs, memory=ours.memory, offset=ours.offset) for ours, theirs in both)
    return replace(second, memories=tuple(memories), buffers=buffers)


def _slots(dispatch: Dispatch) -> list[tuple[int, int, int, int]]:
    return [(each.set, each.binding, each.element, each.size) for each in dispatch.buffers]


def _overlaps(dispatch: Dispatch) -> set[tuple[int, int, int]]:
    """Each two buffers that share bytes, and how far apart they start."""
    by_memory: dict[int, list[int]] = {}
    for number, buffer in enumerate(dispatch.buffers):
        by_memory.setdefault(buffer.memory, []).append(number)
    found = set()
    for i, j in (pair for numbers in by_memory.values() for pair in combinations(numbers, 2)):
        a, b = dispatch.buffers[i], dispatch.buffers[j]
        if max(a.offset, b.offset) < min(a.offset + a.size, b.offset + b.size):
            found.add((i, j, b.offset - a.offset))
    return found


def _has_stray_write(dispatch: Dispatch) -> bool:
    """Outside the buffers, so that moving them would lose it."""
    for index, after in dispatch.recording.items():
        changed = dispatch.memories[index].before.read() != after.read()
        for buffer in dispatch.buffers:
            if buffer.memory == index:
                changed[buffer.range] = False
        if np.any(changed):
            return True
    return False
