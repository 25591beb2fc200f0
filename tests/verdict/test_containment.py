"""What a shader reads outside its own memory reaches no recording and no terminal."""

from dataclasses import replace

import numpy as np
import pytest

from checks.cases import checked, counting, dispatch, kinds, zeros
from support import glsl_kernel, tracetool, tracetool_json
from tracetool import Trace, explain, open_trace, record, write_trace
from tracetool.trace.data import InMemory
from tracetool.trace.model import Buffer, Dispatch, Memory

PEEK = """#version 460
    #extension GL_EXT_buffer_reference : require
    layout(buffer_reference) readonly buffer Words { uint words[]; };
    layout(push_constant) uniform P { Words near; uint start; };
    layout(binding = 0) buffer B { uint b[]; };
    layout(local_size_x = 8) in;
    void main() { b[gl_LocalInvocationIndex] = near.words[start + gl_LocalInvocationIndex]; }"""


def peek(start):
    at, unlikely = 0x7100_0000_0000, InMemory(np.full(8, 0xDEADBEEF, np.uint32))
    memories = (Memory(InMemory(zeros(8)), unlikely), Memory(InMemory(counting(16, np.uint32)), address=at))
    pushed = np.uint64(at).tobytes() + np.uint32(start).tobytes()
    return Dispatch(glsl_kernel(PEEK), (1, 1, 1), memories, (Buffer(0, 0, 0, 0, 32),), pushed)


def test_record_stores_no_output_of_a_read_past_an_address(tmp_path):
    write_trace(Trace((peek(8), peek(16))), tmp_path / "t")
    status, result = tracetool_json("record", tmp_path / "t", "-o", tmp_path / "r", "--device", "lavapipe")
    assert (status, [each["status"] for each in result["dispatches"]]) == (125, ["ok", "withheld"])
    assert "reads outside memory 1" in result["dispatches"][1]["reason"]
    inside, outside = open_trace(tmp_path / "r").dispatches
    assert inside.array(0).tolist() == list(range(9, 17)) and not outside.recording
    assert kinds(checked(outside)) == {"out-of-bounds"}


@pytest.mark.parametrize("options", [(), ("--exact",), ("--rtol", "0.1"), ("--against", "reference", "--exact")])
def test_replay_prints_no_value_of_it(options, tmp_path):
    write_trace(Trace((peek(16),)), tmp_path / "t")
    _, result = tracetool_json("replay", tmp_path / "t", "--device", "lavapipe", *options)
    [judged] = result["dispatches"]
    assert "no values are shown" in judged["reason"] and not judged["patterns"]
    assert [(each["first"], each["worst"], each["max_abs_error"]) for each in judged["buffers"]] == [(None, None, 0)]
    printed = tracetool("replay", tmp_path / "t", "--device", "lavapipe", *options).stdout
    assert "got" not in printed and "off by" not in printed


@pytest.mark.parametrize(
    "body", ["b[L] = a[L + 8];", "float v[4] = {1, 2, 3, 4}; b[L] = v[L];", "s[L] = 1; barrier(); b[L] = s[L + 8];"]
)
def test_reads_past_buffers_and_arrays_are_withheld_too(body, lavapipe, tmp_path):
    work = dispatch(body, counting(8), zeros(8), shared="shared float s[8];")
    assert [each.status for each in record(Trace((work,)), lavapipe, tmp_path / "r").dispatches] == ["withheld"]


def test_leftovers_in_shared_memory_are_withheld():
    work = dispatch("b[L] = s[L];", counting(8), zeros(8), shared="shared float s[8];")
    assert "before it is written" in checked(work.with_recording({1: InMemory(counting(8))}, None)).withheld
    assert not checked(work.with_recording({1: InMemory(zeros(8))}, None)).withheld


def test_a_robust_read_is_recorded(lavapipe, tmp_path):
    work = dispatch("b[L] = a[L + 4];", counting(8), zeros(8), robust=frozenset({"buffers", "buffers2"}))
    record(Trace((work,)), lavapipe, tmp_path / "r")
    assert open_trace(tmp_path / "r").dispatches[0].array(1).tolist() == [5, 6, 7, 8, 0, 0, 0, 0]


def test_an_offset_that_the_bits_of_an_address_decide(lavapipe, tmp_path):
    source = PEEK.replace("[start +", "[(uint(uint64_t(near) >> 8) == 0 ? 0 : start) +")
    source = source.replace("require", "require\n#extension GL_EXT_shader_explicit_arithmetic_types : require")
    work = replace(peek(8), kernel=glsl_kernel(source)).with_recording({}, None)
    assert [each.status for each in record(Trace((work,)), lavapipe, tmp_path / "r").dispatches] == ["withheld"]
    result = checked(work, lavapipe)
    assert (result.verdict, result.blame) == ("inconclusive", "undetermined") and "device address" in result.reason


@pytest.mark.parametrize(("index", "is_withheld"), [("uint(b[8]) * 64", True), ("L", False)])
def test_an_index_that_a_race_decides(index, is_withheld):
    body = f"s[L] = 7; barrier(); b[L] = s[{index}] + b[8]; b[8] = 1;"
    work = dispatch(body, counting(8), zeros(9), shared="shared float s[8];")
    assert bool(checked(work.with_recording({1: InMemory(counting(9))}, None)).withheld) == is_withheld


@pytest.mark.parametrize(("start", "is_hidden"), [(16, True), (0, False)])
def test_explain_hides_what_another_workgroup_has_read_outside(start, is_hidden, lavapipe):
    """The first workgroup writes the element too, and reads only what it may."""
    kernel = glsl_kernel(PEEK.replace("[start +", "[gl_WorkGroupID.x * start +"))
    work = replace(peek(start), kernel=kernel, groups=(2, 1, 1)).with_recording({}, None)
    value = explain(Trace((work,)), lavapipe, binding=0, index=0).element.value
    assert value == 1 or (is_hidden and value is None)  # Either workgroup may write last.


def test_explain_lists_no_device_values_if_it_has_to_run_workgroups_that_read_outside(lavapipe):
    """A workgroup cannot run alone if the shader indexes NumWorkgroups dynamically."""
    kernel = glsl_kernel(PEEK.replace("[start +", "[gl_WorkGroupID.x * start * gl_NumWorkGroups[start / 16] +"))
    work = replace(peek(16), kernel=kernel, groups=(2, 1, 1)).with_recording({}, None)
    found = explain(Trace((work,)), lavapipe, instruction="7")
    assert found.values.samples and not any(each.actual for each in found.values.samples)
    assert "values are not shown" in found.notes[0]
