"""Runs a shader with probes, and compares its log with the tape."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Set
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Array, Evaluation, Shadow, Value
from tracetool.spirv import types
from tracetool.spirv.usage import STORES
from tracetool.trace.data import InMemory, Zeros
from tracetool.trace.model import Outputs
from tracetool.verdict.allowed import Allowed
from tracetool.verdict.views import View
from tracetool.workflows.explain.forms import Form
from tracetool.workflows.explain.instrumenting import (
    Instrumenter,
    LogPlan,
    Probe,
    log_sizes,
    record_count,
    row_words,
    with_buffers,
)
from tracetool.workflows.explain.nodes import Node
from tracetool.workflows.explain.probes import Probes
from tracetool.workflows.explain.scalars import Path, bits_of, element_of, leaves, part_of
from tracetool.workflows.explain.trial import Trial

WINDOW_BYTES = 16 << 20
"""Of each log. A longer one is read in several runs of the same pipeline."""


class Wrong(NamedTuple):
    """The first time that a probe gave a value outside its bound."""

    node: Node
    probe: Probe
    lanes: int


class Stray(NamedTuple):
    """The first invocation whose records are not those of its path."""

    good: int
    """The time of its last right record, or -1."""
    bad: int
    lane: int
    lanes: int
    """How many strayed there."""
    instead: Probe | None
    """What it came to, if that is known."""
    has_stopped: bool


@dataclass
class Reading:
    probes: frozenset[Probe]
    has_paths: bool
    wrong: dict[Probe, Wrong] = field(default_factory=dict)
    stray: Stray | None = None
    until: int = -1
    """The time up to which the log was read."""
    values: dict[tuple[Probe, int], tuple[dict[Path, Array], Array]] = field(default_factory=dict)
    """By probe and time: the bits of each leaf by lane, and the lanes that have them. Only the latest are kept."""
    wrong_lanes: set[tuple[Probe, int, int]] = field(default_factory=set)
    """By probe, time and lane, for the times that were asked for."""

    def bits(self, probe: Probe, node: Node) -> Any:
        """What the device had, or None."""
        parts, valid = self.values.get((probe, node.time), ({}, None))
        if valid is None or not valid[node.lane]:
            return None
        if node.path in parts:
            return parts[node.path][node.lane * len(parts[node.path]) // len(valid)]
        matrices = parts.get(node.path[:-1])
        return None if matrices is None else matrices[node.lane * len(matrices) // len(valid)].flat[node.path[-1]]


class Log:
    def __init__(
        self,
        trial: Trial,
        probes: Probes,
        chosen: Iterable[Probe],
        horizon: int,
        has_paths: bool,
        kept: Set[int] = frozenset(),
    ) -> None:
        """The values of the times in `kept` all stay in the reading, and each is judged."""
        self._kept = kept
        self._trial, self._tape, self._probes = trial, trial.tape, probes
        self._chosen = sorted(chosen)
        self._subjects = [probes.subject(each) for each in self._chosen]
        self.reading = Reading(frozenset(self._chosen), has_paths)
        lists = (self._tape.times[each.position] for each in self._chosen)
        events = [(time, n) for n, times in enumerate(lists) for time in times[: bisect_right(times, horizon)]]
        self._events, self._horizon = np.array(sorted(events), np.int64).reshape(-1, 2), horizon
        self._lanes, self._subgroups = self._tape.lanes, self._tape.batch.shape[3]
        self._sizes = np.array([log_sizes(type) for _, type in self._subjects], np.int64)
        self._used = np.zeros((self._lanes, 3), np.int64)
        self._last_good = np.full(self._lanes, -1)
        self._is_astray = np.zeros(self._lanes, bool)

    def read(self, form: Form, at_least: int = -1) -> Reading | str:
        """Stops after the first window with something wrong in it, unless that ends before `at_least`."""
        trial, kernel, tape = self._trial, form.dispatch.kernel, self._tape
        assert kernel
        totals = np.cumsum(np.vstack([[0, 0, 0], self._sizes[self._events[:, 1]]]), axis=0)
        spare = int(self._sizes[:, 1:].max(initial=4))
        records = max(min(int(totals[-1, 0]), WINDOW_BYTES // 16 // self._lanes), int(self._sizes[:, 0].max()))
        words = max(min(int(totals[-1, 1:].max()), WINDOW_BYTES // 16 // self._subgroups * 4), spare)
        module = kernel.shader.module
        shift = len(module.preamble) - len(tape.module.preamble)
        pairs = zip(self._chosen, self._subjects, strict=True)
        planned = [(probe._replace(position=probe.position + shift), *subject) for probe, subject in pairs]
        hashed = self._probes.hashed if self.reading.has_paths else frozenset()
        unrolled = self._probes.short_loops(self._chosen) if form.unrolls else frozenset()
        plan = LogPlan(
            planned, hashed, records, words, spare, self._subgroups, None if trial.alone else tape.group, unrolled
        )
        instrumenter = Instrumenter(form.dispatch, module, tape.batch.subgroup_size, plan)
        instrumented, start = instrumenter.run(), 0
        logs = [Zeros(16 * self._lanes * (records + 1)), Zeros(4 * (self._subgroups + 1) * (words + spare))]
        trial.runs += 1
        while True:
            room = totals[start] + [records, words, words]
            end = min(int(np.searchsorted(totals[:, log], room[log], "right")) - 1 for log in range(3))
            cursors = InMemory(np.pad(-self._used, [(0, 0), (0, 1)], constant_values=1).astype(np.int32))
            outputs = trial.execute(with_buffers(form.dispatch, instrumented, [cursors, *logs], instrumenter.slot))
            if isinstance(outputs, str):
                return outputs
            self._compare(self._events[start:end], outputs)
            is_last, start = end == len(self._events), end
            self.reading.until = self._horizon if is_last else int(self._events[end, 0]) - 1
            if is_last or ((self.reading.wrong or self.reading.stray) and self.reading.until >= at_least):
                return self.reading

    def _compare(self, events: Array, outputs: Outputs) -> None:
        tape, first, lanes = self._tape, len(self._trial.whole.memories), np.arange(self._lanes)
        records = outputs[first + 1].read().view(np.uint32).reshape(self._lanes, -1, 4)
        times, which = events.T
        active = np.ones((len(events), self._lanes), bool)
        for row, time in enumerate(times.tolist()):
            if tape.actives[time].size > 1:
                active[row] = tape.by_lane(tape.actives[time])
        places = []
        for log in range(3):
            taken = active * self._sizes[which, log, None].astype(np.int32)
            places.append(np.cumsum(taken, axis=0, dtype=np.int32) - taken)
            self._used[:, log] += taken.sum(axis=0)
        paths = self._probes.paths[np.searchsorted(self._probes.end_times, times)] if self.reading.has_paths else 1
        tags = records[lanes, places[0], 0] - np.uint32(1) - np.asarray(paths, np.uint32)
        valid = self._on_path(times, active, tags != which[:, None], tags, records[lanes, places[0], 0] == 0)
        latest = {probe: (probe, time) for probe, time in self.reading.values}
        kept = {*latest.values(), *(key for key in self.reading.values if key[1] in self._kept)}
        self.reading.values = {key: value for key, value in self.reading.values.items() if key in kept}
        for index, (_, type) in enumerate(self._subjects):
            rows = np.flatnonzero(which == index)
            if type is None or not rows.size:
                continue
            if isinstance(type, types.CooperativeMatrix):
                stored = outputs[first + 2].read().view(np.uint32).reshape(self._subgroups + 1, -1)
                parts: dict[Path, Array] = {
                    (): self._matrices(stored, type, places[1 if type.scope == "subgroup" else 2][rows])
                }
            else:
                steps = places[0][rows, :, None] + np.arange(record_count(type))
                words = records[lanes[:, None], np.minimum(steps, records.shape[1] - 1), 1:]
                parts = dict(_unpacked(words.reshape(rows.size, self._lanes, -1), type))
            self._judge(index, times[rows].tolist(), parts, valid[rows])

    def _on_path(self, times: Array, active: Array, differs: Array, tags: Array, is_blank: Array) -> Array:
        """The records that come before their invocation's first wrong tag."""
        astray = np.logical_or.accumulate(active & differs, axis=0) | self._is_astray
        valid = active & ~astray
        self._last_good = np.maximum(self._last_good, np.where(valid, times[:, None], -1).max(axis=0, initial=-1))
        fresh = np.flatnonzero(astray.any(axis=0) & ~self._is_astray)
        self._is_astray |= astray.any(axis=0)
        if fresh.size:
            lane = int(fresh[self._last_good[fresh].argmin()])
            row, good = int(astray[:, lane].argmax()), int(self._last_good[lane])
            instead = self._chosen[tags[row, lane]] if tags[row, lane] < len(self._chosen) else None
            alike = int((self._last_good[fresh] == good).sum())
            stray = Stray(good, int(times[row]), lane, alike, instead, bool(is_blank[row, lane]))
            self.reading.stray = min(self.reading.stray or stray, stray, key=lambda each: each.good)
        return np.asarray(valid)

    def _matrices(self, log: Array, type: types.CooperativeMatrix, places: Array) -> Array:
        """The logged matrices, by event and owner."""
        owners = np.arange(self._subgroups) if type.scope == "subgroup" else np.array([self._subgroups])
        steps = places[:, :: self._tape.holders(type), None] + np.arange(type.rows * row_words(type))
        words = np.ascontiguousarray(log[owners[:, None], np.minimum(steps, log.shape[1] - 1)])
        return words.view(type.item.element.raw_dtype).reshape(*steps.shape[:2], type.rows, -1)[..., : type.columns]

    def _judge(self, index: int, times: list[int], parts: dict[Path, Array], valid: Array) -> None:
        probe, (id, type), tape = self._chosen[index], self._subjects[index], self._tape
        assert type
        if isinstance(type, types.CooperativeMatrix):
            valid = valid.reshape(len(times), -1, tape.holders(type)).all(axis=2).repeat(tape.holders(type), axis=1)
        for row, time in enumerate(times):
            self.reading.values[probe, time] = ({path: bits[row] for path, bits in parts.items()}, valid[row])
        if probe in self.reading.wrong and not self._kept:
            return
        if tape.module.instructions[probe.position].op in STORES:
            valid = valid & [self._stays(time) for time in times]
        expected = [self._expected(id, time) for time in times]
        valid = valid & np.array([each is not None for each in expected])[:, None]
        found = []
        for path, leaf in leaves(type):
            step = self._lanes // parts[path].shape[1]
            values = [part_of(each, path) for each in expected]
            for row, wrong in self._wrong_events(values, parts[path], valid[:, ::step], leaf):
                owner, *place = np.argwhere(wrong)[0].tolist()
                within = (place[0] * wrong.shape[2] + place[1],) if place else ()
                lanes = np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1).repeat(step)).tolist()
                found.append(Wrong(Node(times[row], owner * step, path + within), probe, len(lanes)))
                if not self._kept:
                    break
                self.reading.wrong_lanes.update((probe, times[row], lane) for lane in lanes if times[row] in self._kept)
        if found:
            self.reading.wrong.setdefault(probe, min(found))

    def _expected(self, id: int, time: int) -> Any:
        tape = self._tape
        if tape.at(time).id == id:
            return tape.results[time]
        active = tape.by_lane(tape.actives[time])
        id, made = tape.definition(id, time, int(active.argmax()))
        if made is None:
            return tape.constants.get(id)
        # After a loop that lanes left at different turns, no one value of the tape holds for all of them.
        is_latest = next(tape.before([tape.positions[made]], time)) == made
        return tape.results[made] if is_latest and not (active & ~tape.by_lane(tape.actives[made])).any() else None

    def _stays(self, time: int) -> Array:
        """The lanes whose store lies inside its buffer."""
        inside = np.ones(self._lanes, bool)
        for access in self._tape.accesses.get(time, ()):
            inside &= self._tape.by_lane(access.inside | ~access.active).all(axis=-1)
        return inside

    def _wrong_events(
        self, values: list[Value], bits: Array, valid: Array, leaf: types.Type
    ) -> Iterator[tuple[int, Array]]:
        """The events with scalars outside their bounds, and which those are."""
        element, shape = element_of(leaf), bits.shape[1:]
        assert element
        lanes = (*self._tape.batch.shape[3:4], 1) if len(shape) > 1 else self._tape.batch.shape[3:]
        lanes = (1, 1) if len(shape) > 1 and shape[0] == 1 else lanes

        def spread(arrays: Iterable[Array | None], count: int) -> Array:
            whole = np.zeros((count, *lanes, *shape[1:]), bits.dtype)
            for row, array in enumerate(arrays):
                if array is not None:
                    whole[row] = bits_of(array)[0, 0, 0, : lanes[0], : lanes[1]]
            return whole.reshape(count, *shape)

        start, count = 0, 8
        while start < len(values):  # In growing pieces, since a fault mostly shows early.
            piece, ours = slice(start, start + count), values[start : start + count]
            data = spread((each.as_stored().data if each else None for each in ours), len(ours))
            differs = (data != bits[piece]) & valid[piece].reshape(*valid[piece].shape, *[1] * (len(shape) - 1))
            rows = np.flatnonzero(differs.reshape(len(ours), -1).any(axis=1))
            if rows.size:
                planes = [spread(each, rows.size) for each in zip(*(ours[row].planes() for row in rows), strict=True)]
                outside = self._outside(element, planes, np.where(differs, bits[piece], data)[rows])
                for found in np.flatnonzero(outside.reshape(rows.size, -1).any(axis=1)):
                    yield start + int(rows[found]), outside[found]
            start, count = start + count, min(2 * count, 512)

    def _outside(self, element: ElementType, planes: list[Array], bits: Array) -> Array:
        """Marks the bits outside their bounds, as for outputs. What is unpredictable for any reason passes."""
        data, low, high, kinds = (each.reshape(-1).view(np.uint8) for each in planes[:-1])
        whole = self._tape.evaluation
        evaluation = Evaluation(
            "ok",
            outputs={0: InMemory(data)},
            shadows={0: Shadow(low, high, kinds)},
            loses_sign_of_zero=whole.loses_sign_of_zero,
            least_compared=whole.least_compared,
        )
        outside = Allowed(View(0, 0, data.size, element), evaluation).check_bounds(bits.reshape(-1)).outside
        return np.asarray(outside.reshape(bits.shape) & (planes[-1] == 0))


def _unpacked(words: Array, type: types.Type) -> Iterator[tuple[Path, Array]]:
    place = 0
    for path, leaf in leaves(type):
        element = element_of(leaf)
        assert element
        bits = words[..., place].astype(element.raw_dtype)
        yield path, bits | words[..., place + 1].astype(np.uint64) << 32 if element.bits == 64 else bits
        place += 1 + (element.bits == 64)
