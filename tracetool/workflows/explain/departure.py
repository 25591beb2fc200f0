"""Searches for the first instruction at which a device departs from the reference.

Each round reads some values from the device, and moves to the earliest wrong one. An instruction is named only if one
pipeline shows all of this: the fault, the instruction's wrong result, and right values of all that it used.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from itertools import accumulate
from time import monotonic

from tracetool.checks.locations import location_at
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.control import closure
from tracetool.spirv.subgroups import built_in_inputs
from tracetool.spirv.usage import CHAINS, STORES
from tracetool.workflows.explain.dataflow import Dataflow
from tracetool.workflows.explain.describing import control_departure, value_departure
from tracetool.workflows.explain.instrumenting import Probe
from tracetool.workflows.explain.probes import Probes, is_unsure
from tracetool.workflows.explain.readings import Log, Reading, Stray, Wrong
from tracetool.workflows.explain.results import Departure, Range
from tracetool.workflows.explain.tape import places_of
from tracetool.workflows.explain.trial import Trial

PROBES_AT_ONCE = 40
"""Besides those that a proof needs. Each adds to the time that a driver takes to compile."""
COPIES_AT_ONCE = 64
"""The same, where loops are unrolled."""
MAX_RUNS = 100
_TRIES_OF_OTHER_FORMS = 6
MAX_TIMEOUTS = 5
"""No run starts once the search has taken this many times the timeout of one."""


@dataclass(frozen=True)
class _Goal:
    """The earliest thing known to be wrong, and what to read in order to get past it or to prove it."""

    lead: Wrong | Stray | None
    """None: the output."""
    horizon: int
    needed: frozenset[Probe]
    inputs: tuple[int, ...]
    is_shared: bool = False
    """Whether other invocations have a part in it."""


class DepartureSearch:
    def __init__(self, trial: Trial, index: int, status: Callable[[str], object], deadline: float) -> None:
        self._trial, self._tape, self._index, self._status = trial, trial.tape, index, status
        dispatch, addresses = trial.whole, trial.baseline.addresses
        moved = any(address != dispatch.memories[memory].address for memory, address in addresses.items())
        self._probes, self._flow = Probes(trial.tape, trial.knows_layout, moved), Dataflow(trial.tape)
        self._at, self._dependences = trial.tape.module.instructions, trial.tape.dependences
        self._right_until: dict[int, int] = {}
        self._hiding: set[Probe] = set()
        """Each makes the fault go away."""
        self._within: set[int] | None = None
        """Once a stray store explains the earliest wrong load: what its address depends on."""
        self._obstacle = ""
        trial.forms.append(trial.forms[-1]._replace(unrolls=True))
        self._forms, self._tries = trial.forms, _TRIES_OF_OTHER_FORMS
        self._probes.is_rolled = self._forms[0].is_light
        self.is_free_of_layout = False
        """Whether the search ended before any invocation looked at its share of a matrix."""
        self._deadline = min(deadline, monotonic() + MAX_TIMEOUTS * trial.run.timeout)

    def run(self) -> Departure | Range:
        goal = self._goal(None)
        while True:
            for reading in self._readings(goal):
                lead = self._first(reading)
                if lead is None and self._within is not None:
                    continue
                found = self._goal(lead)
                is_complete = found.needed <= reading.probes and reading.until >= found.horizon
                if is_complete and self._within is None and (rival := self._rival(found, reading)):
                    goal, self._within = self._goal(rival), set(closure([rival.probe.position], self._probes.inputs))
                    break
                if is_complete or self._is_plain(found):
                    touches = filter(self._probes.touches_element, self._dependences.block_of)
                    self.is_free_of_layout = found.horizon < (self._tape.first_after(touches, -1) or math.inf)
                    return self._conclude(found, reading)
                if self._is_nearer(found, goal):
                    goal = found
                    break
            else:
                return self._range(goal, self._obstacle or "the device does not go wrong at the same place in each run")

    def _goal(self, lead: Wrong | Stray | None) -> _Goal:
        tape, probes, end = self._tape, self._probes, len(self._tape.positions)
        if lead is None:
            assert self._trial.symptom
            stores = self._dependences.writers(places_of(tape.dispatch, self._trial.symptom.allowed.view.memory))
            return _Goal(None, end, probes.needs(stores).probes | probes.milestones, tuple(stores), True)
        if isinstance(lead, Stray):
            branches = self._branches_between(lead)
            ends = [tape.positions[each] for each in (lead.good, lead.bad) if each >= 0]
            if not (branches or lead.has_stopped) and ends[0] in probes.ends:
                ends += probes.successors(ends[0])
            needed = probes.readable(map(Probe, [*self._checkpoints(branches, lead), *ends]))
            return _Goal(lead, lead.bad, needed | probes.milestones, tuple(branches))
        position, time = lead.probe.position, lead.node.time
        inputs = probes.inputs(position)
        needed = probes.needs(inputs).probes | {lead.probe}
        if self._own_chains(position):
            needed |= probes.readable([Probe(position, "reload"), Probe(position, "reload-apart")])
        is_load = time in tape.accesses and self._dependences.writers(self._dependences.reads(position))
        if not (is_load or self._at[position].op.startswith(("OpGroup", "OpSubgroup"))):
            return _Goal(lead, time, needed, tuple(inputs))
        # Another subgroup may run ahead as far as the next barrier.
        horizon = tape.first_after(probes.barriers, time) or end
        return _Goal(lead, horizon, needed | probes.milestones, tuple(inputs), True)

    def _branches_between(self, stray: Stray) -> list[int]:
        """The branches and barriers between the invocation's last right record and its first wrong one."""
        times = self._probes.stops
        between = times[bisect_right(times, stray.good) : bisect_left(times, stray.bad)]
        return list(
            dict.fromkeys(self._tape.positions[each] for each in between if self._tape.is_active(each, stray.lane))
        )

    def _checkpoints(self, branches: list[int], stray: Stray) -> list[int]:
        """The branches to probe, those of outer loops first. An invocation that stops most likely is at a barrier."""
        barriers = [each for each in branches if stray.has_stopped and each not in self._probes.ends]
        return self._affordable([*self._with_block_ends(barriers), *sorted(branches, key=self._probes.copies)])

    def _with_block_ends(self, barriers: list[int]) -> list[int]:
        return [*barriers, *(self._dependences.end_of[self._dependences.block_of[each]] for each in barriers)]

    def _affordable(self, positions: list[int]) -> list[int]:
        ranked = list(dict.fromkeys(positions))
        totals = accumulate(map(self._probes.copies, ranked))
        return ranked[: max(sum(each <= COPIES_AT_ONCE for each in totals), 1)]

    def _own_chains(self, position: int) -> list[int]:
        """The access chains that form the pointer of a load or a store."""
        each, found = self._at[position], []
        pointer = each.operands[0] if self._probes.can_read(Probe(position, "reload")) else 0
        while (
            pointer in self._dependences.position_of and (chain := self._tape.module.definition(pointer)).op in CHAINS
        ):
            found.append(self._dependences.position_of[pointer])
            pointer = chain.base
        return found

    def _readings(self, goal: _Goal) -> Iterator[Reading]:
        """Readings of the device, with many probes first. Where those hide the fault, with ever fewer."""
        sample = self._sample(goal)
        is_near = len(self._suspects(goal)) <= len(sample) + 2 * len(goal.needed)
        light = frozenset(each for each in goal.needed if each.kind == "value" or self._is_lead(each, goal))
        first = (goal.needed if is_near else light) | sample
        core = self._core(goal)
        pending, tried = deque([(first - self._hiding, True), (goal.needed, True), (goal.needed, False)]), set()
        if not isinstance(goal.lead, Wrong):  # The paths alone are the least that can be asked, and may tell most.
            pending.insert(0 if goal.lead or self._trial.is_left_unwritten else 1, (self._of_paths(goal), True))
        while pending:
            chosen, has_paths = attempt = pending.popleft()
            if attempt in tried or not chosen:
                continue
            if self._trial.runs >= MAX_RUNS or monotonic() > self._deadline:
                ending = f"the search stopped after {self._trial.runs} runs"
                self._obstacle = f"{self._obstacle}, and {ending}" if self._obstacle else ending
                return
            tried.add(attempt)
            self._status(f"run {self._trial.runs + 1}, {len(chosen)} probes")
            reading = self._read(goal, chosen, has_paths)
            if isinstance(reading, Reading):
                self._note(reading)
                yield reading
                continue
            self._obstacle, ordered = reading, sorted(chosen - core, reverse=True)
            if len(ordered) > 1:
                halves = (ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :])
                pending += ((core.union(half), has_paths) for half in halves)
            else:
                self._hiding.update(ordered)
                pending += [(frozenset(ordered), has_paths), (chosen, False)]

    def _read(self, goal: _Goal, chosen: frozenset[Probe], has_paths: bool) -> Reading | str:
        """Where the fault does not show, in the shader's other forms. One in which it does is tried first next time."""
        reading: Reading | str = ""
        for count, form in enumerate(self._forms):
            if count and (not self._tries or (form.unrolls and not self._probes.short_loops(chosen))):
                continue
            self._tries -= bool(count)
            log = Log(self._trial, self._probes, chosen, goal.horizon, has_paths)
            reading = log.read(form, goal.horizon if goal.is_shared and goal.lead else -1)
            if isinstance(reading, Reading):
                self._forms.insert(0, self._forms.pop(count))
                self._probes.is_rolled = form.is_light
            if isinstance(reading, Reading) or self._trial.has_timed_out:  # The other forms are heavier still.
                break
        return reading

    def _core(self, goal: _Goal) -> frozenset[Probe]:
        """The probes that show the goal itself."""
        if isinstance(goal.lead, Wrong):
            return frozenset([goal.lead.probe])
        times = (goal.lead.good, goal.lead.bad) if goal.lead else ()
        return self._probes.readable(Probe(self._tape.positions[each]) for each in times if each >= 0)

    def _of_paths(self, goal: _Goal) -> frozenset[Probe]:
        if goal.lead:
            return goal.needed
        probes = self._probes
        barriers = list(dict.fromkeys(self._tape.positions[each] for each in probes.stops))
        chosen = self._with_block_ends(
            [each for each in barriers if each not in probes.ends and each not in probes.barriers]
        )
        return probes.milestones | probes.readable(map(Probe, self._affordable(chosen)))

    def _is_lead(self, probe: Probe, goal: _Goal) -> bool:
        return isinstance(goal.lead, Wrong) and probe == goal.lead.probe

    def _suspects(self, goal: _Goal) -> list[int]:
        """What the goal depends on, as far back as values that were seen to be right."""
        until = goal.lead.node.time - 1 if isinstance(goal.lead, Wrong) and not goal.is_shared else goal.horizon

        def is_open(position: int) -> bool:
            times = self._tape.times[position]
            return bisect_right(times, until) > bisect_right(times, self._right_until.get(position, -1))

        return closure(filter(is_open, goal.inputs), lambda each: filter(is_open, self._probes.inputs(each)))

    def _sample(self, goal: _Goal) -> frozenset[Probe]:
        """Spread over the suspects. Loads of an invocation's own variables come last, since they seldom tell more."""
        tape, chosen = self._tape, list[int]()
        open_ = [each for each in self._suspects(goal) if self._probes.can_read(Probe(each))]
        open_ = [each for each in open_ if Probe(each) not in goal.needed | self._hiding]
        open_.sort(key=lambda each: tape.times[each][0])
        for is_copy in (False, True):
            some = [
                each
                for each in open_
                if (self._at[each].op == "OpLoad" and tape.times[each][0] not in tape.accesses) == is_copy
            ]
            chosen += _spaced(some, PROBES_AT_ONCE - len(chosen))
        while len(chosen) > 3 and sum(map(self._probes.copies, chosen)) > 2 * COPIES_AT_ONCE:
            chosen = _spaced(chosen, len(chosen) * 3 // 4)
        return frozenset(map(Probe, chosen))

    def _note(self, reading: Reading) -> None:
        until = min(reading.until, reading.stray.good) if reading.stray else reading.until
        for probe in reading.probes:
            if probe.kind == "value" and probe.position not in self._probes.ends:
                right = min(until, reading.wrong[probe].node.time - 1) if probe in reading.wrong else until
                self._right_until[probe.position] = max(right, self._right_until.get(probe.position, -1))

    def _first(self, reading: Reading) -> Wrong | Stray | None:
        def counts(probe: Probe) -> bool:
            if self._within is not None and probe.position not in self._within:
                return False
            return probe.kind == ("reload-apart" if self._at[probe.position].op in STORES else "value")

        wrong = min((each for each in reading.wrong.values() if counts(each.probe)), default=None)
        stray = reading.stray if self._within is None else None
        return stray if stray and reading.has_paths and not (wrong and wrong.node.time <= stray.good) else wrong

    def _is_nearer(self, found: _Goal, goal: _Goal) -> bool:
        """A value lies at one time, and a stray in a span, which may also get narrower."""

        def span(each: _Goal) -> tuple[int, int]:
            if isinstance(each.lead, Wrong):
                return each.lead.node.time, -each.lead.node.time
            return (each.lead.bad, -each.lead.good) if each.lead else (each.horizon, 1)

        is_before_value = isinstance(found.lead, Stray) and isinstance(goal.lead, Wrong)
        return span(found) < span(goal) or is_before_value

    def _is_plain(self, goal: _Goal) -> bool:
        """Whether it is known at which branch an invocation strays, and where to."""
        return isinstance(goal.lead, Stray) and not goal.inputs and goal.lead.instead is not None

    def _conclude(self, goal: _Goal, reading: Reading) -> Departure | Range:
        tape, lead = self._tape, goal.lead
        if isinstance(lead, Stray):
            return self._in_control(goal, lead)
        unseen = self._probes.needs(goal.inputs).unseen
        if hidden := [each for each in unseen if not self._probes.is_part_of_user(each)]:
            return self._range(goal, f"what {location_at(tape.module, hidden[0])} gives cannot be read from a device")
        if lead is None:
            return self._at_last_store(goal, reading)
        position, each = lead.probe.position, self._at[lead.probe.position]
        places = self._dependences.reads(position)
        if not reading.has_paths and (goal.is_shared or self._dependences.writers(places) or each.op in _BY_PATH):
            return self._range(goal, "the fault goes away when the paths of invocations are followed")
        if any("Subgroup" in built_in_inputs(tape.module).get(place, "") for place in places if isinstance(place, int)):
            return self._range(goal, "the device forms its subgroups in another way than the reference, as it may")
        if goal.is_shared and (
            self._has_rival(goal, lead, reading) or (places and not self._trial.alone and self._is_in_buffer(lead))
        ):
            return self._range(goal, "another invocation may have stored over what this one loads")
        chains = self._own_chains(position)
        if any(map(self._probes.touches_element, [position, *chains])):
            return self._range(goal, "the device may share out a matrix's elements in another way than it seemed to")
        same, apart = (reading.wrong.get(Probe(position, kind)) for kind in ("reload", "reload-apart"))
        is_same_wrong, is_apart_wrong = (bool(one and one.node.time <= lead.node.time) for one in (same, apart))
        if chains and is_same_wrong != is_apart_wrong and is_same_wrong == bool(each.id):
            if len(chains) > 1:
                return self._range(goal, "one of the access chains gives a wrong pointer")
            return value_departure(self._flow, self._index, lead, reading, unseen, chain=chains[0])
        return value_departure(self._flow, self._index, lead, reading, unseen)

    def _is_in_buffer(self, lead: Wrong) -> bool:
        return any(each.region.memory is not None for each in self._tape.accesses.get(lead.node.time, ()))

    def _later_stores(self, goal: _Goal, lead: Wrong) -> list[int]:
        """The stores that the tape has between a load and the next barrier. A device may run them before the load."""
        stores = (each for each in goal.inputs if self._dependences.writes(each))
        return [each for each in stores if (self._tape.first_after([each], lead.node.time) or math.inf) <= goal.horizon]

    def _wrong_addresses(self, goal: _Goal, lead: Wrong, reading: Reading) -> list[Wrong]:
        pointers = (self._at[each].operands[0] for each in self._later_stores(goal, lead))
        addresses = self._probes.needs(each for id in pointers for each in self._dependences.definitions(id)).probes
        return sorted(reading.wrong[each] for each in addresses if each in reading.wrong)

    def _rival(self, goal: _Goal, reading: Reading) -> Wrong | None:
        """A wrong address of such a store, which does not come from the load."""
        if not (goal.is_shared and isinstance(lead := goal.lead, Wrong)):
            return None
        rivals = self._wrong_addresses(goal, lead, reading)
        return next(
            (each for each in rivals if lead.probe.position not in closure([each.probe.position], self._probes.inputs)),
            None,
        )

    def _has_rival(self, goal: _Goal, lead: Wrong, reading: Reading) -> bool:
        strays = reading.stray and (self._later_stores(goal, lead) or self._within is not None)
        return bool(strays or self._wrong_addresses(goal, lead, reading))

    def _at_last_store(self, goal: _Goal, reading: Reading) -> Departure | Range:
        symptom = self._trial.symptom
        assert symptom
        view = symptom.allowed.view
        stored = self._flow.store_to(view.memory, 0, view.offset + symptom.index * view.type.size, goal.horizon)
        stores = [each for each in goal.inputs if self._probes.ran(each)]
        is_only = len(stores) == 1 or all(Probe(each, "reload-apart") in reading.probes for each in stores)
        is_checked = stored and is_only and symptom.allowed.check_bounds(symptom.bits).outside[symptom.index]
        if not (stored and is_checked and self._trial.alone and reading.has_paths and not reading.stray):
            return self._range(goal, "every value that the workgroup stores is within its bound")
        position = self._tape.positions[stored.time]
        unseen = self._probes.needs([position]).unseen
        bits = symptom.bits[symptom.index] if self._flow.scalar(stored)[1] == view.type else None
        lead = Wrong(stored, Probe(position, "reload-apart"), 1)
        return value_departure(self._flow, self._index, lead, reading, unseen, bits=bits)

    def _in_control(self, goal: _Goal, stray: Stray) -> Departure | Range:
        tape = self._tape
        if stray.good < 0 or goal.inputs:
            return self._range(goal, "an invocation leaves its path, and no probe shows where")
        last = tape.at(stray.good)
        if last.op in ("OpBranchConditional", "OpSwitch"):
            condition = tape.operand(last.operands[0], stray.good, stray.lane)
            is_read = self._probes.subject(Probe(tape.positions[stray.good]))[0]
            if not is_read or (condition and is_unsure(condition, tape.batch.index == stray.lane)):
                return self._range(goal, f"a correct device may take either way at {tape.location(stray.good)}")
        return control_departure(self._flow, self._index, stray)

    def _range(self, goal: _Goal, reason: str) -> Range:
        lead, module = goal.lead, self._tape.module
        first = [lead.probe.position] if isinstance(lead, Wrong) else []
        suspects = sorted({*first, *(each for each in self._suspects(goal) if self._at[each].op != "OpVariable")})
        wrong = location_at(module, first[0]) if first else None
        return Range(reason, wrong, tuple(location_at(module, each) for each in suspects))


_BY_PATH = ("OpPhi", "OpFunctionCall")


def _spaced(positions: list[int], most: int) -> list[int]:
    if len(positions) <= most:
        return positions
    return [positions[(2 * count + 1) * len(positions) // (2 * most)] for count in range(most)]
