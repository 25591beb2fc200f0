"""Shaders that work on one device, or with one layout of their data, and not with another."""

from dataclasses import replace

import numpy as np
import pytest

from checks.cases import A_GPU, checked, counting, dispatch, kinds, zeros
from support import glsl_kernel
from tracetool import build_dispatch
from tracetool.trace.data import InMemory


def recorded(work, output, **changes):
    return checked(replace(work, kernel=replace(work.kernel, **changes)).with_recording({1: InMemory(output)}, A_GPU))


@pytest.mark.parametrize(("type", "size"), [("int", 8), ("ivec2", 16)])
def test_the_remainder_of_a_negative_integer(type, size):
    numbers = np.arange(size, dtype=np.int32) - 4
    work = dispatch("b[L] = a[L] % 3;", numbers, 0 * numbers, types=(type, type))
    unsigned = numbers.view(np.uint32) % 3
    result = recorded(work, unsigned)
    assert result.blame == "shader" and "remainder" in result.evidence
    assert recorded(work, numbers % 3).blame == "none"
    with_extension = recorded(work, unsigned, maintenance8=True)
    assert (with_extension.blame, with_extension.notes) == ("undetermined", ())


def test_a_negative_remainder_explains_no_other_element():
    numbers = np.arange(8, dtype=np.int32) - 4
    work = dispatch("b[L] = a[L] % 3;", numbers, 0 * numbers, types=("int", "int"))
    assert recorded(work, np.where(numbers == 2, 77, numbers % 3).astype(np.int32)).blame == "driver"


def test_a_conversion_out_of_range_has_its_fix():
    result = checked(dispatch("b[L] = uint(a[L]);", -counting(8), zeros(8, np.uint32), types=("float", "uint")))
    assert "Clamp" in result.findings[0].fix


ROWS = "if (subgroupElect()) b[gl_SubgroupID] = a[gl_SubgroupID];"
ANY_SIZE = "if (subgroupElect()) for (uint i = gl_SubgroupID; i < 4; i += gl_NumSubgroups) b[i] = a[i];"


def test_work_that_wide_subgroups_leave_undone():
    work, half = dispatch(ROWS, counting(4), zeros(4), lanes=128, size=64), np.float32([1, 2, 0, 0])
    result = recorded(work, half)
    assert (kinds(result), result.blame) == ({"subgroup-size"}, "shader")
    assert "2 elements" in result.findings[0].message
    assert recorded(work, half, subgroup_size_required=True).findings == ()
    fixed = recorded(dispatch(ANY_SIZE, counting(4), zeros(4), lanes=128, size=64), counting(4))
    assert (fixed.findings, fixed.notes) == ((), ())


def test_partial_sums_for_any_size_are_no_finding():
    body = "float sum = subgroupAdd(a[L]); if (subgroupElect()) b[gl_SubgroupID] = sum;"
    result = recorded(dispatch(body, np.ones(128, "f4"), zeros(4), lanes=128, size=64), np.float32([64, 64, 0, 0]))
    assert (result.findings, result.blame) == ((), "none") and "written for 32" in result.notes[0]


@pytest.mark.parametrize(
    ("members", "read", "length", "says"),
    [
        ("float first[N]; float second[];", "second[0]", 2, None),
        ("float first[N]; float second[];", "second[0]", 3, "`first` ends at byte 12, and `second` starts at byte 8"),
        ("float first; float second[N];", "second[0]", 8, None),
        ("Row rows[4];", "rows[1].items[0]", 3, "the items of `rows` have 12 bytes, and lie 8 apart"),
        ("vec3 first[N]; float second;", "second", 2, None),
    ],
)
def test_a_specialized_array_that_outgrows_its_place(members, read, length, says):
    source = f"""#version 450
    layout(constant_id = 0) const uint N = 2;
    struct Row {{ float items[N]; }};
    layout(binding = 0) buffer A {{ {members} }};
    layout(binding = 1) buffer B {{ float b; }};
    void main() {{ b = {read}; }}"""
    result = recorded(
        build_dispatch(glsl_kernel(source, {0: length}), (1, 1, 1), [counting(16), zeros(1)]), -counting(1)
    )
    assert (kinds(result), result.blame) == (({"invalid-spirv"}, "shader") if says else (set(), "driver"))
    assert all(says in each.message for each in result.findings)


@pytest.mark.parametrize(("floats", "is_packed"), [(24, True), (28, False), (32, False)])
@pytest.mark.parametrize("robust", [frozenset(), frozenset({"buffers"})])
def test_an_array_that_the_host_packs(floats, is_packed, robust):
    work = dispatch("b[L] = a[L].x + a[L].z;", counting(floats), zeros(8), types=("vec3", "float"), robust=robust)
    result = checked(work)
    assert ["16 bytes apart" in each for each in result.notes] == [True] * is_packed
    assert all(("scalar layout" in each.fix) == is_packed for each in result.findings)


def test_a_store_that_robustness_drops_is_not_named_as_the_writer():
    source = """#version 450
    #extension GL_KHR_shader_subgroup_basic : require
    layout(local_size_x = 32) in;
    layout(binding = 0) buffer A { uint a[]; };
    layout(binding = 1) buffer B { uint b[]; };
    void main() {
        if (gl_LocalInvocationIndex == 3) b[0] = gl_SubgroupSize;
        if (gl_LocalInvocationIndex == 5) a[4] = 1;
    }"""
    work = build_dispatch(glsl_kernel(source, robust=frozenset({"buffers2"})), (1, 1, 1), [zeros(8, np.uint32)])
    a = replace(work.buffers[0], size=16, shape=None)
    [finding] = checked(replace(work, buffers=(a, replace(a, binding=1, offset=16)))).findings
    assert (finding.kind, finding.invocation.local) == ("subgroup-size", (3, 0, 0))
