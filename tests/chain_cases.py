"""Small runs with their events, whose recordings NumPy computes."""

from dataclasses import replace
from functools import cache

import numpy as np

from support import glsl_kernel
from tracetool.trace import events
from tracetool.trace.data import InMemory
from tracetool.trace.model import Buffer, Dispatch, Memory, Timeline, Trace

COUNT = 64
SIZE = 4 * COUNT
COMPUTE, TRANSFER, ALL_COMMANDS = 0x800, 0x1000, 0x10000
SHADER_READ, SHADER_WRITE = 0x20, 0x40
FULL_BARRIER = events.Dependency(COMPUTE, SHADER_WRITE, COMPUTE, SHADER_READ | SHADER_WRITE)


def source(expression):
    return f"""#version 450
    layout(local_size_x = {COUNT}) in;
    layout(binding = 0) readonly buffer X {{ float x[]; }};
    layout(binding = 1) writeonly buffer Y {{ float y[]; }};
    void main() {{ uint i = gl_GlobalInvocationID.x; y[i] = {expression}; }}
    """


@cache
def kernel(expression):
    return glsl_kernel(source(expression))


def whole(buffer):
    return events.Range(buffer, 0, SIZE)


def one_ulp_up(values):
    return np.nextafter(values, np.float32(np.inf))


class Application:
    """Each buffer has COUNT floats, and lies `offset` bytes into an allocation that has its number."""

    def __init__(self, offset=0):
        self.offset, self.contents, self.dispatches, self.events = offset, {}, [], [events.Submit(1)]

    def buffer(self, values=0.0):
        number = len(self.contents) + 1
        self.contents[number] = np.full(COUNT, values, np.float32)
        self.events += [
            events.Allocate(number, self.offset + SIZE),
            events.BindResource(number, number, self.offset, SIZE),
        ]
        return number

    def dispatch(self, expression, function, x, y, barrier=FULL_BARRIER, **changes):
        """`function` gives what the recording device made of x."""
        result = np.asarray(function(self.contents[x]), np.float32)
        memories = tuple(
            Memory(InMemory(self.contents[each].copy()), after, allocation=each, allocation_offset=self.offset)
            for each, after in ((x, None), (y, InMemory(result.copy())))
        )
        buffers = tuple(Buffer(0, n, n, 0, SIZE, resource=each) for n, each in enumerate((x, y)))
        self.contents[y] = result.copy()
        self.events.append(events.Dispatched(len(self.dispatches)))
        self.dispatches.append(replace(Dispatch(kernel(expression), (1, 1, 1), memories, buffers), **changes))
        if barrier:
            self.events.append(events.Barrier((barrier,)))

    def double(self, x, y, **options):
        self.dispatch("2.0 * x[i]", lambda values: 2 * values, x, y, **options)

    def rounded_otherwise(self, x, y, **options):
        """A division, recorded on a device that is one ULP above the exact quotient, as Vulkan allows."""
        self.dispatch("x[i] / x[0]", lambda values: one_ulp_up(values / values[0]), x, y, **options)

    def copy(self, x, y):
        self.contents[y] = self.contents[x].copy()
        self.events.append(events.Copy(whole(x), whole(y)))

    @property
    def trace(self):
        return Trace(tuple(self.dispatches), timeline=Timeline(tuple(self.events), len(self.dispatches)))


def departed(offset=0):
    """A run whose first dispatch leaves 1, 2, 3... in its second buffer here, and one ULP more in the recording."""
    app = Application(offset)
    x, y, z = app.buffer(2 * np.arange(1, COUNT + 1)), app.buffer(), app.buffer()
    app.rounded_otherwise(x, y)
    return app, y, z
