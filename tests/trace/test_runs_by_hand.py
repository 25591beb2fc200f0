"""Hand-written traces that name shared buffers, list events, or describe their device."""

import pytest

from support import glsl_kernel, tracetool
from tracetool import TraceError, open_trace
from tracetool.trace import events

DOUBLE = """#version 450
layout(local_size_x = 2) in;
layout(binding = 0) readonly buffer A { uint a[]; };
layout(binding = 1) writeonly buffer D { uint d[]; };
void main() { d[gl_LocalInvocationIndex] = 2 * a[gl_LocalInvocationIndex]; }
"""
FIRST = "{binding: 0, name: x, values: [1, 2]}, {binding: 1, name: y, size: 8}"


@pytest.fixture
def run(tmp_path):
    """Opens a trace with a dispatch for each list of buffers. Dispatch N is on line N + 3."""
    (tmp_path / "double.spv").write_bytes(glsl_kernel(DOUBLE).shader.code)

    def opened(*buffers, keys="", top=""):
        lines = "".join(f"- {{shader: double.spv, groups: [1], {keys} buffers: [{each}]}}\n" for each in buffers)
        (tmp_path / "trace.yaml").write_text(f"format: 2\ndispatches:\n{lines}{top}")
        return open_trace(tmp_path)

    return opened


def test_a_named_buffer_starts_from_the_earlier_expected(run):
    trace = run(FIRST.replace("size: 8", "expected: [2, 4]"), "{binding: 0, name: y}, {binding: 1, name: x}")
    first, second = trace.dispatches
    assert second.array(0, before=True).tolist() == [2, 4] and second.array(1, before=True).tolist() == [1, 2]
    assert [each.allocation for each in first.memories + second.memories] == [1, 2, 2, 1]
    assert not trace.has_placeholders and trace.timeline is None and not second.recording


def test_without_expected_it_is_chained_until_its_content_is_given(run):
    reads = "{binding: 0, name: y}, {binding: 1, size: 8}"
    trace = run(FIRST, reads, reads, reads.replace("name: y", "name: y, values: [5, 6]"), reads)
    assert [each.memories[0].chained for each in trace.dispatches] == [False, True, True, False, False]
    assert trace.dispatches[4].array(0, before=True).tolist() == [5, 6]


def test_extract_computes_a_chained_input(run, tmp_path):
    run(FIRST, "{binding: 0, name: y}, {binding: 1, size: 8}")
    tracetool("extract", tmp_path, "--dispatch", 1, "--binding", 0, "--before", "-o", tmp_path / "y.bin")
    assert (tmp_path / "y.bin").read_bytes() == bytes([2, 0, 0, 0, 4, 0, 0, 0])


def test_ranges_of_one_name_are_one_memory(run):
    halves = "{binding: 0, name: x, size: 8}, {binding: 1, name: x, offset: 8}"
    second = run(FIRST.replace("[1, 2]", "[1, 2, 3, 4]"), halves).dispatches[1]
    assert [(each.memory, each.offset, each.size) for each in second.buffers] == [(0, 0, 8), (0, 8, 8)]
    assert second.array(1, before=True).tolist() == [3, 4]


@pytest.mark.parametrize(
    ("buffers", "message"),
    [
        ("{binding: 0, name: z}", ":4: `z` is new here, so it needs .*; earlier names: x, y"),
        ("{binding: 0, name: x, values: [1]}", ":4: binding 0 has 8 bytes, but `values` has 4"),
        ("{binding: 0, name: x, size: 16}", ":4: binding 0 ends beyond memory 0"),
        ("{binding: 0, name: x}, {binding: 1, name: x, values: [1, 2]}", ":4: .*belong to that memory"),
    ],
)
def test_a_name_that_does_not_fit(run, buffers, message):
    with pytest.raises(TraceError, match=message):
        run(FIRST, buffers)


def test_events_are_read_as_listed(run):
    listed = "events:\n- {event: Allocate, allocation: 1, size: 0x10}\n- {event: Dispatched, index: 0}\n"
    assert run(FIRST, top=listed).timeline.events == (events.Allocate(1, 16), events.Dispatched(0))


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("{event: Dispatched, index: 2}", ":7: there is no dispatch 2"),
        ("{event: Dispatched, index: 0}", ":7: .* so 1 comes next"),
        ("{event: Dispatched, index: -1}", ":7: -1 does not fit in u64"),
        ("{event: Free, allocation: 1}", ":5: dispatch 1 needs an event"),
        ("{event: HostWrite, allocation: 1, offset: 2, size: 0x10000000000000000}", ":7: .* does not fit in u64"),
        ("{event: Fence}", ":7: .*Fence"),
    ],
)
def test_a_wrong_event(run, event, message):
    with pytest.raises(TraceError, match=message):
        run(FIRST, FIRST, top=f"events:\n- {{event: Dispatched, index: 0}}\n- {event}\n")


def test_a_device_with_limits_and_shapes(run):
    device = """recorded_on:
      device: 4090
      limits: {maxComputeWorkGroupCount: [9, 8, 7], maxPushConstantsSize: 128}
      shapes: [{m: 16, n: 8, k: 4, a: f16, b: f16, c: float32}]
    """
    recorder = run(FIRST, top=device).dispatches[0].recorder
    assert recorder.device == "4090" and recorder.properties.limits["maxComputeWorkGroupCount"] == (9, 8, 7)
    assert list(map(str, recorder.properties.products)) == ["16×8×4 f16·f16+f32→f32"]
    with pytest.raises(TraceError, match="maxComputeWorkGroupCount takes a list of three"):
        run(FIRST, top=device.replace("[9, 8, 7]", "9"))


def test_what_is_not_said_is_unknown(run):
    [dispatch] = run(FIRST, keys="subgroup_size: 8, recorded_on: {device: GPU},").dispatches
    unknown = dispatch.recorder.properties, dispatch.pushed, dispatch.push_constant_ranges
    assert (*unknown, dispatch.kernel.subgroup_size_required) == (None,) * 4


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ("failure: VK_ERROR_DEVICE_LOST", "device-lost"),
        ("failure: no answer in 60 s", "timeout"),
        ("failure: the application died of SIGINT", "stopped"),
        ("failure: the application died of SIGSEGV", "crash"),
        ("failure: no answer, failure_kind: crash", "crash"),
    ],
)
def test_a_failure_without_a_kind_is_classified(run, keys, kind):
    assert run(FIRST, keys=f"{keys},").dispatches[0].failure_kind == kind
