"""Withdraws the overflows and undefined values that the rest of the run drops, as it does with padding."""

from dataclasses import replace

import numpy as np

from tracetool.checks.base import RunCheck
from tracetool.checks.nan_flow import float_ranges, floats_where
from tracetool.reference import evaluate, format_of
from tracetool.trace.byte_sets import ByteSet
from tracetool.trace.data import InMemory
from tracetool.trace.writers import ByMemory
from tracetool.verdict.footprint import stores_in


class UnusedValues(RunCheck):
    rank = 40

    def finish(self) -> None:
        """Once an instruction's fault matters, its later occurrences stay without being followed."""
        harmful = set()
        for index, facts in sorted(self.run.facts.items()):
            for key in (key for key in facts.tainted if key[0] != "nan"):
                place = (self.run.dispatch(index).kernel, key)
                shortcut = self._unless_absorbed if key[0] == "overflow" else lambda *_: None
                if place not in harmful and not self.withdraw_if_unused(index, key, shortcut):
                    harmful.add(place)

    def _unless_absorbed(self, index: int, read: ByMemory) -> ByMemory | None:
        """A dispatch absorbs infinities if the largest finite numbers give the same outputs, as in a masked softmax."""
        dispatch, facts = self.run.dispatch(index), self.run.facts.get(index)
        inputs = {number: each.before for number, each in enumerate(dispatch.memories)}
        if not facts or "nan" in facts.summaries or floats_where(np.isinf, dispatch, inputs, read) != read:
            return None
        contents = {number: inputs[number].copy() for number in read}
        for number, part, type in float_ranges(dispatch):
            if number in read:
                where = (read[number] & part).mask(0, contents[number].size)
                infinities = contents[number][where].view(type.dtype)
                contents[number][where] = format_of(type.dtype).saturated(infinities).view(np.uint8)
        finite = {n: replace(dispatch.memories[n], before=InMemory(each)) for n, each in contents.items()}
        ours, theirs = (evaluate(each, facts.settings) for each in (dispatch, dispatch.with_memories(finite)))
        stored = stores_in(facts.touches or {}).items()
        is_same = theirs.status == ours.status == "ok" and not any(
            part & ByteSet.of_mask(ours.outputs[n].read() != theirs.outputs[n].read()) for n, part in stored
        )
        return {} if is_same else None
