"""Dispatches that the application's barriers leave unordered run together, with only those barriers."""

from dataclasses import replace

import numpy as np
import pytest

from chain_cases import (
    ALL_COMMANDS,
    COMPUTE,
    COUNT,
    FULL_BARRIER,
    SHADER_READ,
    SHADER_WRITE,
    SIZE,
    TRANSFER,
    Application,
    source,
    whole,
)
from support import glsl_kernel
from tracetool.devices.base import Device, RunOptions
from tracetool.devices.select import open_device
from tracetool.trace import events
from tracetool.trace.data import CHUNK_SIZE, InMemory
from tracetool.trace.events import Barrier, Dependency
from tracetool.trace.model import Buffer, Dispatch, Memory, Timeline, Trace
from tracetool.trace.reader import open_trace
from tracetool.trace.writer import write_trace
from tracetool.workflows.chain.steps import WINDOW, steps_of
from tracetool.workflows.replay import replay
from validation import validation_environment, validation_messages

MEMORY_READ, MEMORY_WRITE, UNIFORM_READ, TRANSFER_WRITE = 0x8000, 0x10000, 0x8, 0x1000
STORAGE_READ, STORAGE_WRITE, FRAGMENT, TOP_OF_PIPE = 1 << 33, 1 << 34, 0x80, 0x1
EXECUTION_ONLY = Dependency(COMPUTE, 0, COMPUTE, 0)


def on(range):
    return Dependency(COMPUTE, SHADER_WRITE, COMPUTE, SHADER_READ, range)


# What lies between a write and a read of buffer 2, and whether that suffices.
BARRIERS = {
    "none": ([], False),
    "global": ([FULL_BARRIER], True),
    "all commands": ([Dependency(ALL_COMMANDS, MEMORY_WRITE, ALL_COMMANDS, MEMORY_READ)], True),
    "synchronization2": ([Dependency(COMPUTE, STORAGE_WRITE, COMPUTE, STORAGE_READ)], True),
    "its buffer": ([on(whole(2))], True),
    "another buffer": ([on(whole(1))], False),
    "half of its buffer": ([on(events.Range(2, 0, SIZE // 2))], False),
    "execution only": ([EXECUTION_ONLY], False),
    "after transfers": ([Dependency(TRANSFER, TRANSFER_WRITE, COMPUTE, SHADER_READ)], False),
    "before fragments": ([Dependency(COMPUTE, SHADER_WRITE, FRAGMENT, SHADER_READ)], False),
    "for uniforms": ([Dependency(COMPUTE, SHADER_WRITE, COMPUTE, UNIFORM_READ)], False),
    "two that chain": (
        [Dependency(COMPUTE, SHADER_WRITE, TRANSFER, 0), Dependency(TRANSFER, 0, COMPUTE, SHADER_READ)],
        True,
    ),
    "two that do not": (
        [Dependency(COMPUTE, SHADER_WRITE, TRANSFER, 0), Dependency(TOP_OF_PIPE, 0, COMPUTE, SHADER_READ)],
        False,
    ),
}


def write_then_read(between, offset=0):
    app = Application(offset)
    x, y, z = app.buffer(np.arange(1, COUNT + 1)), app.buffer(), app.buffer()
    app.double(x, y, barrier=None)
    app.events += [Barrier((each,)) if isinstance(each, Dependency) else each for each in between]
    app.double(y, z)
    return app.trace


def groups_of(trace):
    steps = steps_of(trace, trace.timeline.events, range(len(trace.dispatches)))
    return [[member.index for member in step] for step in steps if isinstance(step, list)]


@pytest.mark.parametrize("name", BARRIERS)
def test_which_barriers_suffice(name):
    between, suffices = BARRIERS[name]
    assert groups_of(write_then_read(between)) == ([[0], [1]] if suffices else [[0, 1]])


@pytest.mark.parametrize(
    ("between", "groups"),
    [
        ([events.Submit(1), events.HostWrite(2, 0, SIZE)], [[0, 1]]),
        ([events.Fill(whole(3), 0)], [[0, 1]]),
        ([events.HostWait(queues=(1,)), events.Submit(1)], [[0], [1]]),
        ([events.Submit(1, waits=(events.SemaphoreUse(1, 0, COMPUTE),))], [[0], [1]]),
    ],
)
def test_a_submit_alone_orders_nothing(between, groups):
    assert groups_of(write_then_read(between)) == groups


@pytest.mark.parametrize(("barrier", "groups"), [(None, [[0, 1]]), (EXECUTION_ONLY, [[0], [1]])])
def test_a_write_after_a_read_needs_only_an_execution_dependency(barrier, groups):
    app = Application()
    x, y, z = app.buffer(1), app.buffer(), app.buffer(3)
    app.double(x, y, barrier=barrier)
    app.double(z, x)
    assert groups_of(app.trace) == groups


def test_a_run_without_any_barrier_is_cut_into_groups(lavapipe):
    app = Application(offset=64)
    x, y = app.buffer(np.arange(COUNT)), app.buffer()
    for _ in range(WINDOW):
        app.dispatch("-x[i]", np.negative, x, y, barrier=None)
        app.dispatch("x[i] + 1.0", lambda values: values + 1, y, x, barrier=None)
    assert list(map(len, groups_of(app.trace))) == [WINDOW + 1, WINDOW - 1]
    results = replay(app.trace, lavapipe, chain=True).dispatches
    assert {(each.verdict, each.chain.notes) for each in results} == {("identical", ())}


@pytest.mark.parametrize("spec", ["lavapipe", pytest.param(None, marks=pytest.mark.gpu)])
def test_the_validation_layer_sees_the_applications_hazard_and_nothing_else(
    spec, request, tmp_path, monkeypatch, capfd
):
    request.getfixturevalue(spec or "gpu")
    for name, value in validation_environment(tmp_path, shader_accesses=True).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("VK_KHRONOS_VALIDATION_ENABLE_MESSAGE_LIMIT", "false")
    # Every pair counts as unordered, so that the sufficient barriers reach the layer too.
    monkeypatch.setattr("tracetool.trace.ordering.Ordering.add_dispatch", lambda _, index, uses: list(range(index)))
    for is_sufficient in (True, False):
        cases = [between for between, suffices in BARRIERS.values() if suffices == is_sufficient]
        # All that the layer prints has arrived only once the device is closed.
        with open_device(spec) as device:
            for between in cases:
                result = replay(write_then_read(between), device, chain=True)
                assert [each.chain.notes for each in result.dispatches] == [(), ()]
        messages = validation_messages(capfd.readouterr().err)
        assert messages == ([] if is_sufficient else ["SYNC-HAZARD-READ-AFTER-WRITE"] * len(cases))


class Overtaking(Device):
    """Lavapipe finishes each dispatch before the next. This starts the last first, which no barrier forbids here."""

    def __init__(self, device):
        self.device = device

    @property
    def info(self):
        return self.device.info

    def run_all(self, dispatches, options):
        return self.device.run_all(dispatches, options)

    def run_together(self, commands, options):
        return self.device.run_together(commands[::-1], options)

    def close(self):
        pass


def test_a_missing_barrier_that_shows_is_not_the_devices_fault(lavapipe):
    first, second = replay(write_then_read([]), Overtaking(lavapipe), chain=True).dispatches
    assert (first.verdict, second.verdict, second.chain.unordered_with) == ("identical", "inconclusive", (0,))
    assert "no sufficient barrier between dispatches 0 and 1" in second.reason
    assert f"{COUNT} of its elements" in second.reason
    assert replay(write_then_read([FULL_BARRIER]), Overtaking(lavapipe), chain=True).verdict == "identical"


def test_overlapping_bindings_alone_do_not_accuse_the_application(lavapipe):
    class Unsteady(Overtaking):
        def run_together(self, commands, options):
            execution = self.device.run_together(commands, options)
            return replace(execution, outputs={n: InMemory(~data.read()) for n, data in execution.outputs.items()})

    app = Application()
    x, y = app.buffer(1), app.buffer()
    for is_own, condition in ((np.arange(COUNT) < 32, "i < 32"), (np.arange(COUNT) >= 32, "i >= 32")):
        app.dispatch("x[i]", lambda values, is_own=is_own: np.where(is_own, values, app.contents[y]), x, y, None)
        half = glsl_kernel(source("x[i]").replace("y[i] =", f"if ({condition}) y[i] ="))
        app.dispatches[-1] = replace(app.dispatches[-1], kernel=half)
    assert replay(app.trace, lavapipe, chain=True).verdict == "identical"
    last = replay(app.trace, Unsteady(lavapipe), chain=True).dispatches[1]
    assert last.verdict == "inconclusive"
    assert "no bytes that they share" in last.reason


def wide_run(folder, places):
    """Each dispatch has an allocation bound from its start to the end, and doubles the floats at its source there."""
    content, dispatches = np.random.default_rng(0).standard_normal(6 * CHUNK_SIZE // 4 + 9, np.float32), []
    for start, origin, target in places:
        before, content = content, content.copy()
        content[target : target + COUNT] = 2 * before[origin : origin + COUNT]
        data = InMemory(before[start:]), InMemory(content[start:])
        memory = Memory(*data, allocation=1, allocation_offset=4 * start)
        read = Buffer(0, 0, 0, 4 * (origin - start), SIZE)
        shader = glsl_kernel(source("2.0 * x[i]").replace("y[i] =", f"y[i + {target - start}] ="))
        dispatches.append(Dispatch(shader, (1, 1, 1), (memory,), (read, Buffer(0, 1, 0, 0, memory.size))))
    timeline = Timeline([events.Dispatched(index) for index in range(len(places))], len(places))
    write_trace(Trace(tuple(dispatches), timeline=timeline), folder / "wide")
    return open_trace(folder / "wide")


@pytest.mark.parametrize("starts", [(0, CHUNK_SIZE // 4), (0, 1024), (CHUNK_SIZE // 4, 0), (64, 1024)])
@pytest.mark.parametrize("is_dependent", [False, True])
def test_stored_ranges_that_reach_far_past_what_is_written(lavapipe, tmp_path, starts, is_dependent):
    first, middle, last = (number * CHUNK_SIZE // 4 + 128 for number in (1, 3, 5))
    trace = wide_run(tmp_path, [(starts[0], first, middle), (starts[1], middle if is_dependent else first, last)])
    results = replay(trace, lavapipe, chain=True).dispatches
    assert [(each.verdict, each.chain.notes) for each in results] == [("identical", ())] * 2
    overtaken = replay(trace, Overtaking(lavapipe), chain=True).dispatches[1]
    assert overtaken.verdict == ("inconclusive" if is_dependent else "identical")
    assert (f"{COUNT} of its elements" in overtaken.reason) == is_dependent


def test_dispatches_that_cannot_run_together_say_so(lavapipe):
    result = replay(write_then_read([], offset=4), lavapipe, chain=True)
    assert result.verdict == "identical"
    assert "minStorageBufferOffsetAlignment" in result.dispatches[1].chain.notes[0]


def test_lowered_dispatches_and_device_addresses_run_together(lavapipe):
    kernel = glsl_kernel("""#version 450
        #extension GL_EXT_buffer_reference : require
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        #extension GL_EXT_bfloat16 : require
        layout(local_size_x = 64) in;
        layout(buffer_reference) buffer Floats { float at[]; };
        layout(push_constant) uniform P { Floats x; };
        void main() { uint i = gl_GlobalInvocationID.x; x.at[i] = 2.0 * float(bfloat16_t(x.at[i])); }
    """)
    values, address = np.arange(COUNT, dtype=np.float32), 0x7000_0040
    memories = [Memory(InMemory(values * n), InMemory(values * n * 2), address, allocation=1) for n in (1, 2)]
    dispatches = [Dispatch(kernel, (1, 1, 1), (each,), (), address.to_bytes(8, "little")) for each in memories]
    trace = Trace(dispatches, timeline=Timeline([events.Dispatched(0), events.Dispatched(1)], 2))
    last = replay(trace, lavapipe, chain=True, run=RunOptions(lower=True)).dispatches[1]
    assert (last.verdict, last.executed, last.chain.unordered_with, last.chain.notes) == (
        "identical",
        "lowered",
        (0,),
        (),
    )


@pytest.mark.gpu
def test_a_missing_barrier_shows_on_a_gpu(gpu):
    app = Application()
    x, y, z = app.buffer(np.arange(1, COUNT + 1)), app.buffer(), app.buffer()
    app.double(x, y, barrier=None)
    app.double(y, z)
    slow = glsl_kernel("""#version 450
        layout(local_size_x = 64) in;
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) writeonly buffer Y { float y[]; };
        void main() {
            uint i = gl_GlobalInvocationID.x, n = uint(x[i]);
            for (uint k = 0; k < 20000; k++) n = uint(x[n - 1]);
            y[i] = 2.0 * float(n);
        }
    """)
    app.dispatches[0] = replace(app.dispatches[0], kernel=slow)
    first, second = replay(app.trace, gpu, chain=True, repeat=20).dispatches
    assert (first.verdict, second.verdict) == ("identical", "inconclusive")
    assert "no sufficient barrier" in second.reason
