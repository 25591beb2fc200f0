"""The dispatches of a long trace share what their form decides, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest

import tracetool
from support import glsl_kernel
from tracetool.trace.data import InMemory, Zeros
from tracetool.trace.model import Buffer, Dispatch, Memory, Trace
from tracetool.trace.writer import SHORT_DISPATCHES, write_trace

COUNT = SHORT_DISPATCHES + 20
ADD = """#version 450
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) writeonly buffer Y { uint y[]; };
layout(push_constant) uniform P { uint term; };
void main() { uint i = gl_WorkGroupID.x; y[i] = x[i] + term; }"""
EXACT = tracetool.CompareOptions(exact=True)


def add(number):
    """Its memories are not in the order of its bindings."""
    base, groups, x = number % 3, number % 5, np.arange(8, dtype=np.uint32) * number
    y = np.full(8, 9 * (number % 2), np.uint32)
    before = InMemory(y.copy()) if y.any() else Zeros(32)
    y[base : base + groups] = x[base : base + groups] + number
    memories, buffers = (
        (Memory(before, InMemory(y)), Memory(InMemory(x))),
        (Buffer(0, 0, 1, 0, 32), Buffer(0, 1, 0, 0, 32)),
    )
    return Dispatch(glsl_kernel(ADD), (groups, 1, 1), memories, buffers, np.uint32(number).tobytes(), (base, 0, 0))


def stored(path, changes):
    write_trace(Trace(tuple(replace(add(number), **changes.get(number, {})) for number in range(COUNT))), path)
    trace = tracetool.open_trace(path)
    assert trace.dispatches[1].form is trace.dispatches[2].form is not None
    return trace


def test_each_has_its_own_groups_constants_and_data(lavapipe, tmp_path):
    trace = stored(tmp_path / "t", {101: {"push_constants": bytes(4)}, 151: {"groups": (1, 2**31, 1)}})
    results = tracetool.replay(trace, lavapipe, comparison=EXACT).dispatches
    assert {each.index: each.verdict for each in results if each.verdict != "identical"} == {
        101: "mismatch",
        151: "unsupported",
    }
    assert [(each.binding, each.mismatched) for each in results[101].buffers] == [(1, 1)]


def test_a_changed_copy_is_not_taken_for_its_form(lavapipe, tmp_path):
    dispatch = stored(tmp_path / "t", {}).dispatches[4]
    assert lavapipe.run(dispatch).outputs == dispatch.recording
    doubling = replace(dispatch, kernel=glsl_kernel(ADD.replace("x[i] + term", "2u * x[i]")))
    assert lavapipe.run(doubling).outputs[0].read().view(np.uint32).tolist() == [0, 8, 16, 24, 32, 0, 0, 0]


@pytest.mark.parametrize("wrong", [7, COUNT - 1])
def test_diff_compares_each_with_its_counterpart(tmp_path, wrong):
    output, source = add(wrong).memories
    content = output.after.copy().view(np.uint32)
    content[wrong % 3] += 5
    first = stored(tmp_path / "a", {})
    second = stored(tmp_path / "b", {wrong: {"memories": (replace(output, after=InMemory(content)), source)}})
    [found] = [each for each in tracetool.diff(first, second).dispatches if each.verdict != "identical"]
    [buffer] = found.buffers
    assert (found.index, found.cause, buffer.binding, buffer.mismatched) == (wrong, "device", 1, 1)
    assert (buffer.first.index, buffer.first.actual - buffer.first.expected) == (wrong % 3, 5)
