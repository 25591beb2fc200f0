"""Recordings of a driver that reports 32 lanes and may run 8 to 32, as Intel's does."""

from dataclasses import replace

import numpy as np
import pytest

import tracetool
from support import glsl_kernel
from tracetool.trace.model import DeviceProperties, Recorder

INTEL = Recorder("Intel Arc", "Intel open-source Mesa driver", properties=DeviceProperties(subgroup_range=(8, 32)))
X = np.arange(32, dtype="u4")
HEAD = """#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 32) in;
layout(binding = 0) buffer X { uint x[]; };
void main() { uint i = gl_LocalInvocationIndex; """


def recorded(expected, body="x[i] = subgroupAdd(x[i]);", required=False):
    kernel = glsl_kernel(HEAD + body + "}", subgroup_size=32, subgroup_size_required=required)
    dispatch = tracetool.build_dispatch(kernel, (1, 1, 1), [X], expected={0: expected.astype("u4")})
    return tracetool.Trace((replace(dispatch, recorder=INTEL),))


def sums(lanes):
    return X.reshape(-1, lanes).sum(1).repeat(lanes)


@pytest.mark.parametrize("lanes", [8, 16])
def test_the_size_that_ran_is_found_and_the_driver_is_not_blamed(lanes, lavapipe):
    [checked] = tracetool.check(recorded(sums(lanes))).dispatches
    [finding] = checked.findings
    assert (checked.verdict, checked.blame, finding.kind) == ("identical", "shader", "subgroup-size")
    assert f"ran {lanes}" in finding.message
    [replayed] = tracetool.replay(recorded(sums(lanes)), lavapipe).dispatches
    assert replayed.verdict == "inconclusive" and f"the recording fits {lanes}" in replayed.reason


def test_the_reported_size_is_clean():
    [checked] = tracetool.check(recorded(sums(32))).dispatches
    assert (checked.verdict, checked.blame, checked.findings) == ("identical", "none", ())


@pytest.mark.parametrize("trace", [(sums(16) + 1, False), (sums(16), True)], ids=["no size fits", "size required"])
def test_the_driver_is_blamed_where_no_size_that_it_may_run_fits(trace):
    expected, required = trace
    [checked] = tracetool.check(recorded(expected, required=required)).dispatches
    assert (checked.verdict, checked.blame) == ("mismatch", "driver")
