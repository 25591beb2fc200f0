"""`endless-loop`: a loop that provably cannot end. A compiler may drop it, so a device that ends proves nothing."""

from typing import Any, NoReturn

import numpy as np

from tracetool.checks.base import Check, first_of
from tracetool.errors import SpirvError
from tracetool.reference import FIRST_REPORTED_TURN, Array, Executed, Site, StopRun, Turn, Value, leaves_of
from tracetool.spirv.loops import Loop, Test, loops_of
from tracetool.text import plural
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.waiting import are_constant, is_waiting

_ORDERS = {
    "LessThan": np.less,
    "LessThanEqual": np.less_equal,
    "GreaterThan": np.greater,
    "GreaterThanEqual": np.greater_equal,
}


class EndlessLoop(Check):
    """There are two proofs: what the exits depend on repeats, or no value that the counter can take passes a test."""

    kind, rank = "endless-loop", 20
    watches_repeats = False
    rule = BlameRule(
        "a loop that cannot end",
        can_crash=True,
        fix="Look for a step that a division made 0, a counter whose type is too narrow, or an unsigned one that "
        "passes 0. Drivers hang on such a loop, or drop it with all that it computes.",
    )

    def setup(self) -> None:
        try:
            self._loops = loops_of(self.module)
            self.watched = frozenset(id for loop in self._loops.values() for id in loop.tested)
        except SpirvError:  # The reference says what is wrong with the module.
            self._loops = {}
        self._states: dict[int, dict[tuple[Any, ...], int]] = {}
        """By header: the states since the loop was entered, and their turns."""
        self._operands: dict[int, tuple[Array, list[Value]]] = {}
        """By watched instruction, from its latest execution: the active lanes and the operands."""
        self.lengths: dict[Site, int] = {}
        """Of the loops that count towards their end: about how many turns they take at most."""
        self.waiting: set[Site] = set()
        """The loops whose end may be up to other invocations."""

    def watch(self, executed: Executed) -> None:
        instruction, values = executed.site.instruction, executed.operands
        self._operands[instruction.id] = executed.active, [values[id] for id in instruction.operands]

    def turn(self, turn: Turn) -> None:
        if (loop := self._loops.get(turn.header)) is None:
            return
        if turn.count == FIRST_REPORTED_TURN:
            # What an earlier entry into the loop has left proves nothing about this one.
            self._states[turn.header] = {}
            for id in loop.tested:
                self._operands.pop(id, None)
        elif turn.count == FIRST_REPORTED_TURN + 1:
            self._check_tests(turn, loop)
            self._classify(turn, loop)
        self._check_repetition(turn, loop)

    def _classify(self, turn: Turn, loop: Loop) -> None:
        """Notes whether a loop counts or waits. Of either, the reference itself can show only a timeout."""
        if is_waiting(self.dispatch, loop):
            self.waiting.add(turn.site)
        elif len(loop.tests) == 1 and (left := self._turns_left(loop.tests[0])):
            self.lengths[turn.site] = max(self.lengths.get(turn.site, 0), turn.count + left)

    def _turns_left(self, test: Test) -> int | None:
        steps, op = self._steps(test), test.comparison.op
        if len(steps) != 1 or op[3:] not in _ORDERS or test.comparison.id not in self._operands:
            return None
        (active, operands), (lanes, step) = self._operands[test.comparison.id], steps[0]
        if not are_constant(self.dispatch, test.bindings) or (active & ~lanes).any():
            return None
        counter, bound = (
            (each.signed if op[2] == "S" else each.data).astype(np.float64)
            for each in (operands[test.changing], operands[1 - test.changing])
        )
        moves = step.signed * (-1.0 if self.module.definition(test.steps[0]).op == "OpISub" else 1.0)
        turns = np.where(active, (bound - counter) / np.where(moves == 0, np.nan, moves), 0)
        return int(turns.max()) + 1 if (turns >= 0).all() else None

    def _check_repetition(self, turn: Turn, loop: Loop) -> None:
        control = loop.control
        if control is None or not are_constant(self.dispatch, control.bindings):
            return
        values = [scalar for id in sorted(control.state) for scalar in leaves_of(turn.value_of(id))]
        if any(not isinstance(each, Value) or each.undefined is not None for each in values):
            return
        arrays = [turn.active, *(each.data for each in values)]
        state = tuple((each.shape, each.tobytes()) for each in arrays)
        earlier = self._states.setdefault(turn.header, {}).setdefault(state, turn.count)
        if earlier == turn.count:
            return
        names = [f"`{name}`" for id in sorted(control.state) if (name := self.module.name(id))]
        what = " and ".join(names) if names and len(names) == len(control.state) else "what they depend on"
        if len(values) == 1 and values[0].data.ndim == turn.active.ndim:
            what += f" ({first_of(values[0].data, turn.active):,})"
        reason = f"its exits depend only on {what}, which is the same as {plural(turn.count - earlier, 'turn')} before"
        reason = reason if values else "it changes nothing that its exits depend on"
        if control.rounds and any(each.data.dtype != np.float16 for each in values) and self.dispatch.recording:
            # An iteration that stalls a last bit short of its goal may well get there on a device.
            self.suspicions.append(f"{self.locate(turn.site)} loops for ever with the reference's rounding: {reason}")
            raise StopRun
        self._stop(turn, turn.active, reason)

    def _check_tests(self, turn: Turn, loop: Loop) -> None:
        stays = turn.active
        for test in loop.tests:
            if test.comparison.id not in self._operands or not are_constant(self.dispatch, test.bindings):
                return
            stays = stays & self._always_stays(test)
            if not stays.any():
                return
        if loop.tests:
            test = loop.tests[0]
            operands = self._operands[test.comparison.id][1]
            counter, bound = (first_of(operands[at].data, stays) for at in (test.changing, 1 - test.changing))
            steps = self._steps(test)
            moves = f", and moves in steps of {first_of(steps[0][1].signed, stays):,}" if steps else ""
            reason = f"its counter has {operands[0].data.itemsize * 8} bits, is now {counter:,}{moves}"
            self._stop(turn, stays, f"{reason}, so its comparison with {bound:,} ({test.comparison}) never changes")

    def _steps(self, test: Test) -> list[tuple[Array, Value]]:
        seen = [self._operands.get(id) for id in test.steps]
        return [(each[0], each[1][1]) for each in seen if each] if all(seen) else []

    def _always_stays(self, test: Test) -> Array:
        active, operands = self._operands[test.comparison.id]
        steps = self._steps(test)
        if any(
            each.undefined is not None or each.low is not None for each in (*operands, *(step for _, step in steps))
        ):
            return np.zeros((), bool)
        counter, bound = operands[test.changing].data, operands[1 - test.changing].data
        # The bits below the lowest one of any step never change.
        moved = np.zeros_like(counter) if steps else np.ones_like(counter)
        for lanes, step in steps:
            moved, active = moved | step.data, active & lanes
        kept = (moved & (~moved + 1)) - 1
        op = test.comparison.op
        if op in ("OpIEqual", "OpINotEqual"):
            return np.asarray(active & ((counter ^ bound) & kept != 0) & (test.stays_if == (op == "OpINotEqual")))
        if op[2] == "S":
            sign = counter.dtype.type(1 << counter.itemsize * 8 - 1)
            counter, bound = counter ^ sign, bound ^ sign
        for end in (counter & kept, counter | ~kept):
            active = active & (_ORDERS[op[3:]](*((end, bound), (bound, end))[test.changing]) == test.stays_if)
        return active

    def _stop(self, turn: Turn, lanes: Array, reason: str) -> NoReturn:
        self.report(turn.site, f"never leaves this loop: {reason}", self.batch.first(lanes))
        raise StopRun
