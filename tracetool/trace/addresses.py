"""Finds the pointers in a dispatch's inputs, and moves them to where another device has put the memories."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetool.errors import UnsupportedError
from tracetool.spirv.flow import Input, Value
from tracetool.spirv.places import Offsets
from tracetool.spirv.pointers import Base, PointerOrigins
from tracetool.spirv.reflect import spec_constants
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.usage import usage_of
from tracetool.trace.data import Bytes, Data, InMemory
from tracetool.trace.model import Dispatch, Kernel, Outputs

MAX_CANDIDATES = 1 << 26
"""Places to look at for one load of a pointer."""

Positions = NDArray[np.int64]


class Holder(NamedTuple):
    """An input of a dispatch that can hold a pointer."""

    space: Literal["push constants", "specialization", "memory", "literal"]
    number: int = 0
    """The constant's id, the memory's index, or the literal's value."""

    def __str__(self) -> str:
        names = {"specialization": f"specialization constant {self.number}", "memory": f"memory {self.number}"}
        return names.get(self.space, "the shader's code" if self.space == "literal" else "the push constants")


class Word(NamedTuple):
    holder: Holder
    offset: int

    def __str__(self) -> str:
        return f"byte {self.offset} of {self.holder}"


@dataclass(frozen=True, slots=True)
class Slot:
    """A 64-bit pointer. Its two words are neighbours, unless the shader joins them itself."""

    low: Word
    high: Word
    address: int
    memory: int
    """The index of the memory that it points into, or just past."""


def pointer_slots(dispatch: Dispatch) -> list[Slot]:
    """The inputs that the shader may use as device addresses. Raises UnsupportedError where that cannot be told."""
    kernel = dispatch.kernel
    if kernel is None or not kernel.reflection.uses_addresses:
        return []
    return _PointerSearch(dispatch, _origins(kernel)).run()


def relocate(dispatch: Dispatch, new_addresses: Mapping[int, int]) -> Dispatch:
    """The same work, with these memories (by index) at other addresses."""
    patches = _patches(dispatch, new_addresses)
    memories = []
    for index, memory in enumerate(dispatch.memories):
        if words := patches.get(Holder("memory", index)):
            after = memory.after and _patched(memory.after, words)
            memory = replace(memory, before=_patched(memory.before, words), after=after)
        memories.append(replace(memory, address=new_addresses.get(index, memory.address)))

    kernel = dispatch.kernel
    if kernel and (constants := [holder for holder in patches if holder.space == "specialization"]):
        values = dict(kernel.specialization)
        for holder in constants:
            content = _patched(InMemory(_constant_bytes(kernel, holder.number)), patches[holder])
            values[holder.number] = int.from_bytes(content.read().tobytes(), "little")
        kernel = replace(kernel, specialization=tuple(sorted(values.items())))
    pushed = _patched(InMemory(dispatch.push_constants), patches.get(Holder("push constants"), {}))
    return replace(dispatch, kernel=kernel, memories=tuple(memories), push_constants=pushed.read().tobytes())


def restore_outputs(dispatch: Dispatch, new_addresses: Mapping[int, int], outputs: Outputs) -> Outputs:
    """The outputs of `relocate(dispatch, new_addresses)`, with the pointers in them spelled as in `dispatch`."""
    restored = dict(outputs)
    for holder, words in _patches(dispatch, new_addresses).items():
        if holder.space == "memory" and holder.number in outputs:
            undo = {offset: (new, old) for offset, (old, new) in words.items()}
            restored[holder.number] = _patched(outputs[holder.number], undo)
    return restored


Patch = dict[int, tuple[bytes, bytes]]
"""The old and the new bytes, by offset."""


def _patches(dispatch: Dispatch, new_addresses: Mapping[int, int]) -> dict[Holder, Patch]:
    patches: dict[Holder, Patch] = defaultdict(dict)
    written: dict[Word, bytes] = {}
    for slot in pointer_slots(dispatch):
        start = dispatch.memories[slot.memory].address or 0
        moved = slot.address - start + new_addresses.get(slot.memory, start)
        old, new = slot.address.to_bytes(8, "little"), moved.to_bytes(8, "little")
        for word, half in ((slot.low, new[:4]), (slot.high, new[4:])):
            if written.setdefault(word, half) != half:
                raise UnsupportedError(f"{word} is part of two device addresses, which this device sets apart")
        if slot.high == Word(slot.low.holder, slot.low.offset + 4):
            patches[slot.low.holder][slot.low.offset] = old, new
        else:
            patches[slot.low.holder][slot.low.offset] = old[:4], new[:4]
            patches[slot.high.holder][slot.high.offset] = old[4:], new[4:]
    return patches


def _patched(data: Data, patch: Patch) -> Data:
    """A pointer that the shader has overwritten stays as it is."""
    content = data.copy()
    view = memoryview(content.data)
    for offset, (old, new) in patch.items():
        if view[offset : offset + len(old)] == old:
            view[offset : offset + len(old)] = new
    return InMemory(content)


def _constant_bytes(kernel: Kernel, id: int) -> bytes:
    default = spec_constants(kernel.shader.module)[id].default
    return dict(kernel.specialization).get(id, default).to_bytes(8, "little")


@lru_cache(maxsize=256)
def _origins(kernel: Kernel) -> PointerOrigins:
    module = kernel.shader.module
    usage = usage_of(module, module.entry_point(kernel.entry).function)
    return PointerOrigins(Specialized(module, dict(kernel.specialization), lambda _: 1), usage)


class _PointerSearch:
    """Reads the places that the analysis names, and follows pointers to pointers until no more turn up."""

    def __init__(self, dispatch: Dispatch, origins: PointerOrigins) -> None:
        self.dispatch = dispatch
        self.origins = origins
        memories = dispatch.memories
        self.order = [n for _, n in sorted((m.address, n) for n, m in enumerate(memories) if m.address is not None)]
        self.starts = np.array([memories[n].address for n in self.order], np.uint64)
        self.ends = self.starts + np.array([memories[n].size for n in self.order], np.uint64)
        self.contents: dict[Holder, Bytes] = {}
        self.hits: dict[Base, set[Slot]] = {}
        self.dangling: dict[Base, str] = {}
        self.readers: dict[Base, list[Base]] = defaultdict(list)
        """For a base: the bases that are loaded through it."""

    def run(self) -> list[Slot]:
        slots: dict[Word, Slot] = {}
        for pointer in self.origins.dereferenced:
            self._check(pointer)
            slots.update((slot.low, slot) for slot in self._slots(pointer))
        may_read_back = any(base.low.space in ("binding", "pointee") for base in self.hits)
        self._add_related(slots, self.origins.related)
        halves = self._halves_of(slots)
        if compared := [pair for pair in self.origins.related_words if not halves.isdisjoint(pair)]:
            self._add_related(slots, compared)
            halves = self._halves_of(slots)
        stored = self.origins.exported + self.origins.exported_pairs if may_read_back else self.origins.exported
        if not halves.isdisjoint(self.origins.exported_words) or any(
            slot.low in slots or may_read_back for value in stored for slot in self._slots(value)
        ):
            raise UnsupportedError("the shader writes a device address to memory, where it cannot be relocated")
        for slot in slots.values():
            if slot.low.holder.space == "literal" or slot.high.holder.space == "literal":
                raise UnsupportedError(f"the device address {slot.address:#x} is compiled into the shader")
        return sorted(slots.values(), key=lambda slot: slot.low)

    def _halves_of(self, slots: dict[Word, Slot]) -> set[Value]:
        """The 32-bit numbers that are stored or compared, and that may come from a word of these addresses."""
        offsets: dict[Holder, list[int]] = defaultdict(list)
        for slot in slots.values():
            for word in (slot.low, slot.high):
                offsets[word.holder].append(word.offset)
        words = {holder: np.array(found, np.int64) for holder, found in offsets.items()}
        return self.origins.fed_by(each for each in self.origins.word_inputs if self._may_read(each, words))

    def _may_read(self, input: Input, words: Mapping[Holder, Positions]) -> bool:
        # Each with a start, an end, and a stride by which the start varies.
        places: set[tuple[Holder, int, int, int]] = set()
        if input.space != "pointee":
            places.update((*each, 0) for each in self._ranges(input))
        elif any(holder.space == "memory" for holder in words):
            self._find_slots(bases := self.origins.ancestry(Value(input.name[0] or 0)).bases)
            for base in bases:
                for slot in self.hits[base]:
                    memory = self.dispatch.memories[slot.memory]
                    start = slot.address - (memory.address or 0) + base.offset
                    places.add((Holder("memory", slot.memory), start, memory.size, base.stride))
        steps = input.offsets.steps
        for holder, start, end, stride in places:
            first = start + input.offsets.start
            if holder not in words or not -(1 << 62) < first < 1 << 62:
                continue
            if all(count for _, count in steps) and not stride:
                end = min(end, first + 4 + sum(step * ((count or 0) - 1) for step, count in steps))
            found = words[holder][(words[holder] >= (0 if stride else first)) & (words[holder] < end)]
            if np.any((found - first) % min(math.gcd(stride, *(step for step, _ in steps)) or 4, 1 << 62) == 0):
                return True
        return False

    def _add_related(self, slots: dict[Word, Slot], pairs: Iterable[tuple[Value, Value]]) -> None:
        """A limit that a pointer is compared with moves along with it, and belongs to its memory where two touch."""
        for pair in pairs:
            for known, other in (pair, pair[::-1]):
                for index in {slot.memory for slot in self._slots(known) if slot.low in slots}:
                    memory = self.dispatch.memories[index]
                    for slot in self._slots(other):
                        if slot.address == (memory.address or 0) + memory.size and slot.low not in slots:
                            slot = replace(slot, memory=index)
                        slots.setdefault(slot.low, slot)

    def _check(self, pointer: Value) -> None:
        ancestry = self.origins.ancestry(pointer)
        if ancestry.untraced:
            raise UnsupportedError(f"cannot trace a device address in the shader further back than {ancestry.untraced}")
        self._slots(pointer)
        for base in ancestry.bases:
            if base.certain and base in self.dangling:
                raise UnsupportedError(f"{self.dangling[base]}, which is in none of the dispatch's memories")
        if any(self._slots(value) for value in self.origins.scaled_into(pointer)):
            raise UnsupportedError("the shader scales or scrambles a device address, so it cannot be relocated")
        for addition, certain in ancestry.sums:
            addresses = sum(bool(self._slots(term.value)) for term in addition.terms)
            if addresses > 1:
                raise UnsupportedError("the shader adds two numbers that both look like device addresses")
            if certain and not addresses:
                self._check_null([term.value for term in addition.terms])
        if ancestry.bases and not self._slots(pointer):
            self._check_null([pointer])

    def _check_null(self, values: list[Value]) -> None:
        """A pointer into no memory is in order if it is null, or if nothing led to where it would be loaded from."""
        bases = [base for value in values for base in self.origins.ancestry(value).bases]
        given = [base for base in bases if base.certain or base.low.space != "literal"]
        if all(base in self.dangling for base in given):
            raise UnsupportedError("a device address in the shader comes from none of the dispatch's memories")

    def _slots(self, value: Value) -> set[Slot]:
        bases = self.origins.ancestry(value).bases
        self._find_slots(bases)
        return set().union(*(self.hits[base] for base in bases))

    def _find_slots(self, bases: Iterable[Base]) -> None:
        unseen = list(bases)
        follow: list[tuple[Base, Base, Slot]] = []

        def add(base: Base, found: Iterable[Slot]) -> None:
            new = set(found) - self.hits[base]
            self.hits[base] |= new
            follow.extend((reader, base, slot) for reader in self.readers[base] for slot in new)

        while unseen:
            base = unseen.pop()
            if base in self.hits:
                continue
            self.hits[base] = set()
            if "pointee" not in (base.low.space, base.high.space):
                add(base, self._read_direct(base))
                continue
            if base.high.name != base.low.name or base.high.space != base.low.space:
                raise UnsupportedError("the shader joins a device address from words behind different pointers")
            for through in self.origins.ancestry(Value(base.low.name[0] or 0)).bases:
                unseen.append(through)
                self.readers[through].append(base)
                follow.extend((base, through, slot) for slot in self.hits.get(through, ()))

        swept = set()
        while follow:
            base, through, slot = follow.pop()
            memory = self.dispatch.memories[slot.memory]
            start, moves = slot.address - (memory.address or 0) + through.offset, Offsets()
            if through.stride % 4:
                raise UnsupportedError("the shader loads a device address from a place that it computes freely")
            if through.stride:
                start, moves = start % through.stride, Offsets(0, ((through.stride, None),))
            if (base, slot.memory, start, moves) not in swept:
                swept.add((base, slot.memory, start, moves))
                offsets, holder = moves.then(base.low.offsets), Holder("memory", slot.memory)
                distance = base.high.offsets.start - base.low.offsets.start
                positions = _positions(offsets, start, memory.size - max(distance, 0))
                add(base, self._read(base, holder, positions, holder, positions + distance, not offsets.steps))

    def _read_direct(self, base: Base) -> Iterator[Slot]:
        for low, high in zip(self._ranges(base.low), self._ranges(base.high), strict=False):
            lows, highs = _positions(base.low.offsets, *low[1:]), _positions(base.high.offsets, *high[1:])
            count = min(len(lows), len(highs))
            exact = not base.low.offsets.steps and None not in base.low.name
            yield from self._read(base, low[0], lows[:count], high[0], highs[:count], exact)

    def _ranges(self, input: Input) -> list[tuple[Holder, int, int]]:
        if input.space == "push constants":
            return [(Holder("push constants"), 0, len(self.dispatch.push_constants))]
        if input.space in ("specialization", "literal"):
            return [(Holder(input.space, input.name[0] or 0), 0, 8)]
        return [
            (Holder("memory", buffer.memory), buffer.offset, buffer.offset + buffer.size)
            for buffer in self.dispatch.buffers
            if (buffer.set, buffer.binding) == input.name[:2] and input.name[2] in (None, buffer.element)
        ]

    def _read(
        self, base: Base, low: Holder, lows: Positions, high: Holder, highs: Positions, exact: bool
    ) -> Iterator[Slot]:
        if not len(lows):
            return
        values = self._words(low, lows) | self._words(high, highs) << np.uint64(32)
        # Where one memory ends and the next starts, the address belongs to the next.
        nearest = np.searchsorted(self.starts, values, "right") - 1
        inside = (nearest >= 0) & (values <= self.ends[nearest]) if self.order else np.zeros(len(values), bool)
        if exact and values[0] and not inside[0]:
            self.dangling[base] = f"{Word(low, int(lows[0]))} holds the device address {int(values[0]):#x}"
        for n in np.flatnonzero(inside & (values != 0)).tolist():
            yield Slot(Word(low, int(lows[n])), Word(high, int(highs[n])), int(values[n]), self.order[nearest[n]])

    def _words(self, holder: Holder, positions: Positions) -> NDArray[np.uint64]:
        if holder not in self.contents:
            self.contents[holder] = self._data(holder).read()
        content = self.contents[holder]
        at_every_byte = np.ndarray((content.size - 3,), "<u4", content.data, strides=(1,))
        words: NDArray[np.uint64] = at_every_byte[positions].astype(np.uint64)
        return words

    def _data(self, holder: Holder) -> Data:
        if holder.space == "memory":
            return self.dispatch.memories[holder.number].before
        if holder.space == "specialization" and self.dispatch.kernel:
            return InMemory(_constant_bytes(self.dispatch.kernel, holder.number))
        is_literal = holder.space == "literal"
        return InMemory(holder.number.to_bytes(8, "little") if is_literal else self.dispatch.push_constants)


def _positions(offsets: Offsets, start: int, end: int) -> Positions:
    """The offsets from `start`, in order, at which a word fits before `end`."""
    first = start + offsets.start
    if not -(1 << 62) < first <= end - 4:
        return np.zeros(0, np.int64)
    positions = np.array([first], np.int64)
    for stride, count in offsets.steps:
        fitting = (end - 4 - first) // max(stride, 1) + 1
        steps = min(count or fitting, fitting)
        if steps * len(positions) > MAX_CANDIDATES:
            raise UnsupportedError(f"a device address may lie in more than {MAX_CANDIDATES} places")
        if steps > 1:
            positions = np.unique(positions[:, None] + np.arange(steps) * stride)
    return positions[(positions >= 0) & (positions <= end - 4)]
