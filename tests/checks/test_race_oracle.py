"""The race check against the definition of a race, applied to every pair of accesses of random programs."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import glsl_kernel
from tracetool.reference import evaluation
from tracetool.trace.build import build_dispatch
from tracetool.verdict.races.detector import RaceDetector

LANES, SUBGROUP, GROUPS, PLACES = 8, 4, 2, 4
READ, WRITE, BARRIER, SUBGROUP_BARRIER = range(4)
IDLE = 255
# Each step is its operation, then a place for each invocation. No two writes have the same value.
SOURCE = f"""#version 460
    #extension GL_KHR_shader_subgroup_basic : require
    layout(local_size_x = {LANES}) in;
    layout(binding = 0) readonly buffer P {{ uint steps[][{1 + LANES * GROUPS}]; }};
    layout(binding = 1) buffer B {{ uint b[]; }};
    shared uint s[{PLACES}];
    void main() {{
        for (uint i = 0; i < steps.length(); i++) {{
            uint operation = steps[i][0], at = steps[i][1 + gl_GlobalInvocationID.x], value;
            if (operation == {BARRIER}) barrier();
            else if (operation == {SUBGROUP_BARRIER}) subgroupBarrier();
            else if (at != {IDLE} && operation == {READ}) value = MEMORY[at];
            else if (at != {IDLE}) MEMORY[at] = 100 * i + gl_GlobalInvocationID.x;
        }}
    }}"""


def has_race(steps, is_shared):
    accesses = [(time, op, *each) for time, (op, who) in enumerate(steps) if op <= WRITE for each in who.items()]
    for (start, first, one, here), (end, second, other, there) in itertools.combinations(accesses, 2):
        between = {op for op, _ in steps[start:end]}
        if here != there or one == other or WRITE not in (first, second):
            continue
        if one // LANES != other // LANES:
            if not is_shared:
                return True
        elif BARRIER not in between and not (SUBGROUP_BARRIER in between and one // SUBGROUP == other // SUBGROUP):
            return True
    return False


def finds_race(steps, memory):
    table = np.array([[op] + [who.get(n, IDLE) for n in range(LANES * GROUPS)] for op, who in steps], np.uint32)
    kernel = glsl_kernel(SOURCE, defines={"MEMORY": memory}, subgroup_size=SUBGROUP)
    work = build_dispatch(kernel, (GROUPS, 1, 1), [table, np.zeros(PLACES, np.uint32)])
    races = RaceDetector(work)
    assert evaluation.evaluate(work, evaluation.Settings(bounds=False, observers=(races,))).status == "ok"
    return bool(races.races)


INVOCATIONS = st.sampled_from([0, 1, 2, 4, 5, 8])
STEPS = st.one_of(
    st.tuples(st.just(READ), st.dictionaries(INVOCATIONS, st.integers(0, 1), min_size=1, max_size=4)),
    st.tuples(st.just(WRITE), st.dictionaries(INVOCATIONS, st.integers(0, 1), min_size=1, max_size=2)),
    st.tuples(st.sampled_from([BARRIER, SUBGROUP_BARRIER]), st.just({})),
)


@pytest.mark.parametrize(("memory", "batch_lanes"), [("s", 64), ("b", 64), ("b", LANES)])
@settings(max_examples=100)
@given(steps=st.lists(STEPS, min_size=2, max_size=7))
def test_agrees_with_the_definition(memory, batch_lanes, steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation, "BATCH_LANES", batch_lanes)
        assert finds_race(steps, memory) == has_race(steps, memory == "s")
