"""Small runs whose results NumPy computes, for the checks of a whole run."""

import numpy as np

import chain_cases
from chain_cases import COMPUTE, SHADER_READ, SHADER_WRITE, SIZE
from tracetool import check
from tracetool.trace import events

TOP, INDIRECT, TRANSFER, BOTTOM, ALL = 0x1, 0x2, 0x1000, 0x2000, 0x10000
TRANSFER_READ, TRANSFER_WRITE, MEMORY = 0x800, 0x1000, 0x18000


def barrier(source=(COMPUTE, SHADER_WRITE), target=(COMPUTE, SHADER_READ), range=None, after=()):
    return events.Barrier((events.Dependency(*source, *target, range),), after)


EVERYTHING = barrier((ALL, MEMORY), (ALL, MEMORY))
IDLE = events.HostWait(queues=(1,))


def semaphore(number, value=0, stages=ALL):
    return (events.SemaphoreUse(number, value, stages),)


class Application(chain_cases.Application):
    def uploaded(self, values=1.0):
        buffer = self.buffer(values)
        self.events.append(events.HostWrite(buffer, self.offset, SIZE))
        return buffer

    def rewrite(self, buffer, values):
        self.contents[buffer] = np.full(chain_cases.COUNT, values, np.float32)
        self.events.append(events.HostWrite(buffer, self.offset, SIZE))

    def add(self, *added):
        self.events += added

    def compute(self, expression, function, x, y):
        with np.errstate(all="ignore"):
            self.dispatch(expression, function, x, y)

    def first_half(self, x, y):
        """Reads only the first half of x."""
        self.compute("x[i % 32]", lambda values: np.tile(values[:32], 2), x, y)

    def masked(self, x, y):
        """Loads all of x, and uses only the first half."""
        self.compute("mix(0.0, x[i], i < 32)", lambda values: np.where(np.arange(64) < 32, values, 0), x, y)

    def findings(self, **options):
        self.result = check(self.trace, **options)
        self.found = [finding for each in self.result.dispatches for finding in each.findings]
        self.notes = [note for each in self.result.dispatches for note in each.notes]
        return [(each.index, one.kind, each.blame) for each in self.result.dispatches for one in each.findings]
