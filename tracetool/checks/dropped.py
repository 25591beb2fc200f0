"""Withdraws the overflows and undefined values that the rest of the run drops, as it does with padding."""

from tracetool.checks.base import RunCheck


class Dropped(RunCheck):
    rank = 40

    def finish(self) -> None:
        """Once an instruction's fault matters, its later occurrences stay without being followed."""
        harmful = set()
        for index, facts in sorted(self.run.facts.items()):
            for key in (key for key in facts.spoiled if key[0] != "nan"):
                place = (self.run.dispatch(index).kernel, key)
                if place not in harmful and not self.withdraw_if_dropped(index, key):
                    harmful.add(place)
