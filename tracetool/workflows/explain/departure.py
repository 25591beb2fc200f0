"""Searches for the first instruction at which a device departs from the reference.

Each round reads some values from the device, and moves to the earliest wrong one.
"""

import math
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from time import monotonic

from tracetool.spirv.control import closure
from tracetool.spirv.usage import STORES
from tracetool.workflows.explain.goals import Goal, Goals
from tracetool.workflows.explain.instrumenting import Probe
from tracetool.workflows.explain.probes import Probes
from tracetool.workflows.explain.proof import Proof
from tracetool.workflows.explain.readings import Log, Reading, Stray, Wrong
from tracetool.workflows.explain.results import Departure, Range
from tracetool.workflows.explain.trial import Trial
from tracetool.workflows.selection import Status

MAX_RUNS = 100
_TRIES_OF_OTHER_FORMS = 6
MAX_TIMEOUTS = 5
"""No run starts once the search has taken this many times the timeout of one."""


class DepartureSearch:
    def __init__(self, trial: Trial, index: int, status: Status, deadline: float = math.inf) -> None:
        self.trial, self._tape, self._status = trial, trial.tape, status
        dispatch, addresses = trial.whole, trial.baseline.addresses
        moved = any(address != dispatch.memories[memory].address for memory, address in addresses.items())
        self._probes = Probes(trial.tape, trial.knows_layout, moved)
        self._goals = Goals(trial, self._probes)
        self._proof = Proof(trial, self._probes, self._goals, index)
        trial.forms.append(trial.forms[-1]._replace(unrolls=True))
        self._forms, self._tries = trial.forms, _TRIES_OF_OTHER_FORMS
        self._probes.is_rolled = self._forms[0].is_light
        self._obstacle, self._deadline = "", min(deadline, monotonic() + MAX_TIMEOUTS * trial.run.timeout)
        self.is_free_of_layout = False
        """Whether the search ended before any invocation looked at its share of a matrix."""

    @cached_property
    def found(self) -> Departure | Range:
        goal = self._goals.at(None)
        while True:
            for reading in self._readings(goal):
                lead = self._first(reading)
                if lead is None and self._proof.within is not None:
                    continue
                found = self._goals.at(lead)
                is_complete = found.needed <= reading.probes and reading.until >= found.horizon
                if is_complete and self._proof.within is None and (rival := self._proof.rival(found, reading)):
                    goal, self._proof.within = (
                        self._goals.at(rival),
                        set(closure([rival.probe.position], self._probes.inputs)),
                    )
                    break
                if is_complete or self._is_plain(found):
                    touches = filter(self._probes.touches_element, self._tape.dependences.block_of)
                    self.is_free_of_layout = found.horizon < (self._tape.first_after(touches, -1) or math.inf)
                    return self._proof.conclude(found, reading)
                if self._is_nearer(found, goal):
                    goal = found
                    break
            else:
                return self._proof.range(
                    goal, self._obstacle or "the device does not go wrong at the same place in each run"
                )

    def _readings(self, goal: Goal) -> Iterator[Reading]:
        """Readings of the device, with many probes first. Where those hide the fault, with ever fewer."""
        sample = self._goals.sample(goal)
        is_near = len(self._goals.suspects(goal)) <= len(sample) + 2 * len(goal.needed)
        light = frozenset(each for each in goal.needed if each.kind == "value" or self._is_lead(each, goal))
        first = (goal.needed if is_near else light) | sample
        core = self._goals.core(goal)
        pending, tried = deque([(first - self._goals.hiding, True), (goal.needed, True), (goal.needed, False)]), set()
        if not isinstance(goal.lead, Wrong):  # The paths alone are the least that can be asked, and may tell most.
            pending.insert(0 if goal.lead or self.trial.is_left_unwritten else 1, (self._goals.of_paths(goal), True))
        while pending:
            chosen, has_paths = attempt = pending.popleft()
            if attempt in tried or not chosen:
                continue
            if self.trial.runs >= MAX_RUNS or monotonic() > self._deadline:
                ending = f"the search stopped after {self.trial.runs} runs"
                self._obstacle = f"{self._obstacle}, and {ending}" if self._obstacle else ending
                return
            tried.add(attempt)
            self._status("Reading values from the device", f"run {self.trial.runs + 1}, {len(chosen)} probes")
            reading = self._read(goal, chosen, has_paths)
            if isinstance(reading, Reading):
                self._goals.note(reading)
                yield reading
                continue
            self._obstacle, ordered = reading, sorted(chosen - core, reverse=True)
            if len(ordered) > 1:
                halves = (ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :])
                pending += ((core.union(half), has_paths) for half in halves)
            else:
                self._goals.hiding.update(ordered)
                pending += [(frozenset(ordered), has_paths), (chosen, False)]

    def _read(self, goal: Goal, chosen: frozenset[Probe], has_paths: bool) -> Reading | str:
        """Where the fault does not show, in the shader's other forms. One in which it does is tried first next time."""
        reading: Reading | str = ""
        for count, form in enumerate(self._forms):
            if count and (not self._tries or (form.unrolls and not self._probes.short_loops(chosen))):
                continue
            self._tries -= bool(count)
            log = Log(self.trial, self._probes, chosen, goal.horizon, has_paths)
            reading = log.read(form, goal.horizon if goal.is_shared and goal.lead else -1)
            if isinstance(reading, Reading):
                self._forms.insert(0, self._forms.pop(count))
                self._probes.is_rolled = form.is_light
            if isinstance(reading, Reading) or self.trial.has_timed_out:  # The other forms are heavier still.
                break
        return reading

    def _is_lead(self, probe: Probe, goal: Goal) -> bool:
        return isinstance(goal.lead, Wrong) and probe == goal.lead.probe

    def _first(self, reading: Reading) -> Wrong | Stray | None:
        def counts(probe: Probe) -> bool:
            if self._proof.within is not None and probe.position not in self._proof.within:
                return False
            return probe.kind == (
                "reload-apart" if self._tape.module.instructions[probe.position].op in STORES else "value"
            )

        wrong = min((each for each in reading.wrong.values() if counts(each.probe)), default=None)
        stray = reading.stray if self._proof.within is None else None
        return stray if stray and reading.has_paths and not (wrong and wrong.node.time <= stray.good) else wrong

    def _is_nearer(self, found: Goal, goal: Goal) -> bool:
        """A value lies at one time, and a stray in a span, which may also get narrower."""

        def span(each: Goal) -> tuple[int, int]:
            if isinstance(each.lead, Wrong):
                return each.lead.node.time, -each.lead.node.time
            return (each.lead.bad, -each.lead.good) if each.lead else (each.horizon, 1)

        is_before_value = isinstance(found.lead, Stray) and isinstance(goal.lead, Wrong)
        return span(found) < span(goal) or is_before_value

    def _is_plain(self, goal: Goal) -> bool:
        """Whether it is known at which branch an invocation strays, and where to."""
        return isinstance(goal.lead, Stray) and not goal.inputs and goal.lead.instead is not None
