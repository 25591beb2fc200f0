from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from support import gemm, glsl_kernel
from tracetool import Buffer, Dispatch, Memory, Trace, TracetoolError, open_trace, write_trace
from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.reflection_model import MatrixProduct
from tracetool.trace import events, limits
from tracetool.trace.data import CHUNK_SIZE, InMemory, Zeros
from tracetool.trace.model import DeviceProperties, Recorder, Timeline
from tracetool.trace.values import constant_bits, constant_value
from tracetool.trace.writer import TraceWriter

CONSTANTS = """#version 450
layout(constant_id = 0) const float F = 1; layout(constant_id = 1) const bool B = false;
layout(constant_id = 2) const int I = 1;
layout(binding = 0) buffer D { float d; };
void main() { d = B ? F : I; }
"""


def described(dispatch):
    def content(data):
        return data and data.read().tobytes()

    memories = [replace(each, before=content(each.before), after=content(each.after)) for each in dispatch.memories]
    return replace(dispatch, memories=memories)


def every_kind_of_dispatch():
    large = InMemory(np.random.default_rng(0).bytes(3 * CHUNK_SIZE + 5))
    kernel = glsl_kernel(CONSTANTS, {0: -0.0, 1: True, 2: -7}, subgroup_size=32, full_subgroups=True)
    f16, f32 = ELEMENT_TYPES["f16"], ELEMENT_TYPES["f32"]
    properties = DeviceProperties(
        0x10DE,
        7,
        {"maxComputeWorkGroupCount": (1, 2, 3), "maxStorageBufferRange": 1 << 32},
        frozenset({"shaderInt8", "cooperativeMatrix"}),
        (8, 32),
        (MatrixProduct(16, 8, 4, f16, f16, f32, f16, False, "subgroup"),),
        (MatrixProduct(32, 32, 16, f16, f16, f32, f32, True, "workgroup"),),
    )
    overlapping = Dispatch(
        replace(kernel, robust=frozenset({"buffers", "matrices"}), subgroup_size_required=False),
        (1, 2, 3),
        (
            Memory(Zeros(64), address=0xFFFF_0000_0000_0000, allocation=2, chained=True),
            Memory(large, InMemory(large.read()[::-1]), allocation=1, allocation_offset=1 << 33, host_active=True),
            Memory(Zeros(0)),
        ),
        (
            Buffer(0, 0, 1, 256, 1024, resource=4, resource_offset=64),
            Buffer(2, 5, 1, 512, 1024, element=3),
            Buffer(0, 1, 2, 0, 0),
        ),
        bytes(range(8)),
        (4, 5, 6),
        recorder=Recorder("GPU: 1", "no", "1.10", executed="lowered", properties=properties),
        failure="lost",
        failure_kind="timeout",
        push_constant_ranges=((0, 16), (32, 4)),
        pushed=(),
    )
    without_shapes = replace(gemm(), recorder=Recorder("0x10", properties=DeviceProperties(products=())))
    return gemm(), overlapping, without_shapes, Dispatch(None, (1, 1, 1), unsupported="an image")


def events_around(count):
    whole = events.Range(1, 0, (1 << 64) - 1)
    yield events.Allocate(1, 1 << 34, host_visible=True)
    yield events.Submit(1, waits=(events.SemaphoreUse(1, (1 << 64) - 1, 1 << 63),))
    for index in range(count):
        yield events.Barrier((events.Dependency(2048, 64, 2048, 32, whole), events.Dependency(1, 2, 3, 4)))
        yield events.Dispatched(index)
    yield events.Unrecorded("123", reads=(), writes=None)


@pytest.mark.parametrize("name", ["folder", "file.zip"])
@pytest.mark.parametrize("form", ["short", "long", "paged"])
def test_everything_in_the_model_survives(tmp_path, monkeypatch, name, form):
    if form == "long":
        monkeypatch.setattr("tracetool.trace.writer.SHORT_DISPATCHES", 0)
    if form == "paged":
        monkeypatch.setattr("tracetool.trace.tables.PAGE_SIZE", 500)
    dispatches = every_kind_of_dispatch() * 3
    timeline = Timeline(tuple(events_around(12)), 12)
    write_trace(Trace(dispatches, "two\nlines", ("a note",), timeline=timeline), tmp_path / name)
    trace = open_trace(tmp_path / name)
    assert isinstance(trace.dispatches, tuple) == (form == "short") and trace.has_placeholders
    assert [described(each) for each in trace.dispatches] == [described(each) for each in dispatches]
    assert (trace.description, trace.notes) == ("two\nlines", ("a note",))
    assert tuple(trace.timeline.events) == timeline.events
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_short_trace_is_plain_yaml_and_a_few_files(tmp_path):
    dispatches = every_kind_of_dispatch()[1:2] * 9
    write_trace(Trace(dispatches, timeline=Timeline(tuple(events_around(9)), 9)), tmp_path / "t")
    text = (tmp_path / "t/trace.yaml").read_text()
    document = yaml.safe_load(text)
    assert (document["format"], len(document["dispatches"]), len(document["events"])) == (2, 9, 21)
    assert "entry" not in document["dispatches"][0]
    assert document["recorded_on"]["shapes"][0]["n"] == 8 and not {"&", "*", "<"} & set(text)
    assert sorted(path.name for path in (tmp_path / "t").iterdir()) == ["blobs", "shaders", "trace.yaml"]


@pytest.mark.parametrize("short", [0, 200])
@pytest.mark.parametrize(("announced", "kept"), [(0, None), (1, None), (2, 7), (3, 7)])
def test_events_that_are_out_of_step_with_the_dispatches(tmp_path, monkeypatch, short, announced, kept):
    monkeypatch.setattr("tracetool.trace.writer.SHORT_DISPATCHES", short)

    def event_count(path):
        timeline = open_trace(path).timeline
        return timeline and len(list(timeline.events))

    with TraceWriter(tmp_path / "t") as writer:
        for event in events_around(announced):
            writer.add_event(event)
        writer.add(gemm())
        writer.add(gemm())
        assert event_count(writer.staging) == kept
    assert event_count(tmp_path / "t") == kept


@settings(max_examples=40)
@given(st.text(min_size=1) | st.sampled_from(["null", "1e3", "a: b", "\x1b[2J", "*x", "false", "\u2028", "\x85"]))
def test_any_name_survives_and_is_plain_yaml(tmp_path, name):
    write_trace(Trace((Dispatch(None, (1, 1, 1), name=name, unsupported=name),)), tmp_path / "t", force=True)
    assert open_trace(tmp_path / "t").dispatches[0].name == name
    assert yaml.safe_load((tmp_path / "t/trace.yaml").read_bytes())["dispatches"][0]["unsupported"] == name


@given(st.sampled_from(list(ELEMENT_TYPES.values())), st.integers(0, 2**64 - 1))
def test_any_constant_survives(type, bits):
    bits %= 1 << type.bits
    assert constant_bits(constant_value(bits, type), type) == bits


def test_a_small_change_stores_one_more_chunk(tmp_path):
    content = np.random.default_rng(0).integers(0, 256, 8 * CHUNK_SIZE, np.uint8)
    with TraceWriter(tmp_path / "t") as writer:
        writer.store(content)
        size = writer.stored_size
        writer.store(content)
        assert writer.stored_size == size
        content[CHUNK_SIZE + 1] ^= 1
        writer.store(content)
        assert CHUNK_SIZE < writer.stored_size - size < CHUNK_SIZE + 1000


def test_the_staging_folder_is_a_trace_and_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), TraceWriter(tmp_path / "t.zip") as writer:
        writer.add(gemm())
        assert len(open_trace(writer.staging).dispatches) == 1
        raise ZeroDivisionError
    assert not list(tmp_path.iterdir())


def test_only_a_trace_of_ours_is_replaced_and_only_when_forced(tmp_path, tile):
    write_trace(Trace((gemm(),)), tmp_path / "t")
    with pytest.raises(TracetoolError, match="--force"):
        write_trace(Trace(()), tmp_path / "t")
    write_trace(Trace((gemm(), gemm())), tmp_path / "t", force=True)
    assert len(open_trace(tmp_path / "t").dispatches) == 2
    with pytest.raises(TracetoolError, match="holds other files"):
        write_trace(Trace(()), tile, force=True)
    assert (tile / "tile.comp").exists()


def test_the_writer_stops_before_the_readers_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISPATCHES", 9)
    with TraceWriter(tmp_path / "t") as writer, pytest.raises(OSError, match="has room for only"):
        for _ in range(10):
            writer.add(gemm())
    assert len(open_trace(tmp_path / "t").dispatches) == 9


def test_the_path_of_a_manifest_names_its_folder(tile, tmp_path):
    with pytest.raises(TracetoolError, match="holds other files"):
        write_trace(Trace(()), tile / "trace.yaml", force=True)
    write_trace(open_trace(tile), tmp_path / "new/trace.yaml")
    assert (tmp_path / "new/trace.yaml").is_file() and len(open_trace(tmp_path / "new").dispatches) == 1


def test_the_current_folder_is_not_taken_from_under_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TracetoolError, match="the current folder"):
        write_trace(Trace(()), ".")


@pytest.mark.parametrize("change", [{"groups": (1 << 32, 1, 1)}, {"pushed": ((0, 1 << 20),)}])
def test_what_could_not_be_read_is_not_written(tmp_path, change):
    with TraceWriter(tmp_path / "t") as writer, pytest.raises(TracetoolError, match="a trace cannot hold"):
        writer.add(replace(gemm(), **change))
    assert not open_trace(tmp_path / "t").dispatches


def test_impossible_properties_are_left_unknown(tmp_path):
    recorder = Recorder("GPU", properties=DeviceProperties(vendor_id=1 << 32))
    write_trace(Trace((replace(gemm(), recorder=recorder),)), tmp_path / "t")
    assert open_trace(tmp_path / "t").dispatches[0].recorder == Recorder("GPU")
