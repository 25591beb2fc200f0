"""A note on mapped bytes that are copied to a second place while the first copy may still run.

If the host refills them too early, both copies get the new content, and no dispatch shows a change.
"""

from collections import defaultdict
from typing import cast

from tracetool.checks.base import RunCheck
from tracetool.checks.hazards import RULE
from tracetool.checks.run import Run
from tracetool.text import plural
from tracetool.trace.byte_sets import ByteLabels
from tracetool.trace.events import Copy, Event


class Staging(RunCheck):
    rank = 13

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._copied: defaultdict[int, ByteLabels] = defaultdict(ByteLabels)
        """By allocation, the position of the latest copy from each byte."""
        self._reused: tuple[int, int] | None = None
        """The position of the first such copy, and how many bytes it shares with the earlier one."""

    def step(self, position: int, event: Event) -> None:
        if not isinstance(event, Copy) or self._reused:
            return
        run = self.run
        allocation, read = run.writers.resources.locate(event.source)
        for earlier, part in self._copied[allocation].split(read):
            if earlier < 0 or cast(Copy, run.events[earlier]).target == event.target:
                continue
            writes = (each.write for each in run.writers.sources(allocation, part))
            if any(each.kind == "host" and each.event > earlier for each in writes) and run.may_be_running(earlier):
                self._reused = position, part.size
        self._copied[allocation].assign(read, position)

    def finish(self) -> None:
        if self._reused and not any(each.charge.rule is RULE for found in self.run.charges.values() for each in found):
            position, size = self._reused
            text = (
                f"two submissions copy the same {plural(size, 'mapped byte')} to different places, and the host does "
                "not wait between them. If it refills those bytes for the second, the first may get the new ones; "
                "wait for its fence, or give each submission in flight a range of its own"
            )
            self.run.note_near(position, text)
