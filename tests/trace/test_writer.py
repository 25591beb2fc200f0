from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from support import gemm, glsl_kernel
from tracetool import Buffer, Dispatch, Memory, Trace, TracetoolError, open_trace, write_trace
from tracetool.elements import ELEMENT_TYPES
from tracetool.trace import limits
from tracetool.trace.data import CHUNK_SIZE, InMemory, Zeros
from tracetool.trace.model import Recorder
from tracetool.trace.values import constant_bits, constant_value
from tracetool.trace.writer import TraceWriter

CONSTANTS = """#version 450
layout(constant_id = 0) const float F = 1; layout(constant_id = 1) const bool B = false;
layout(constant_id = 2) const int I = 1;
layout(binding = 0) buffer D { float d; };
void main() { d = B ? F : I; }
"""


def described(dispatch):
    def memory(index):
        each = dispatch.memories[index]
        return each.before.read().tobytes(), each.after and each.after.read().tobytes(), each.address

    buffers = [(replace(buffer, memory=0), memory(buffer.memory)) for buffer in dispatch.buffers]
    return replace(dispatch, memories=(), buffers=()), buffers, {memory(n) for n in range(len(dispatch.memories))}


@pytest.mark.parametrize(("name", "spelled_out"), [("folder", 99), ("file.zip", 99), ("long", 0)])
def test_everything_in_the_model_survives(tmp_path, monkeypatch, name, spelled_out):
    monkeypatch.setattr("tracetool.trace.writer._SPELLED_OUT", spelled_out)
    rng = np.random.default_rng(0)
    large = InMemory(rng.bytes(3 * CHUNK_SIZE + 5))
    kernel = glsl_kernel(CONSTANTS, {0: -0.0, 1: True, 2: -7}, subgroup_size=32, full_subgroups=True)
    overlapping = Dispatch(
        replace(kernel, robust=frozenset({"buffers", "matrices"})),
        (1, 2, 3),
        (
            Memory(Zeros(64), address=0xFFFF_0000_0000_0000),
            Memory(large, InMemory(large.read()[::-1])),
            Memory(Zeros(0)),
        ),
        (Buffer(0, 0, 1, 256, 1024), Buffer(2, 5, 1, 512, 1024, element=3), Buffer(0, 1, 2, 0, 0)),
        bytes(range(8)),
        (4, 5, 6),
        recorder=Recorder("GPU: 1", "no", "1.10", executed="lowered"),
        failure="lost",
    )
    dispatches = (gemm(), overlapping, overlapping, Dispatch(None, (1, 1, 1), unsupported="an image")) * 6
    write_trace(Trace(dispatches, "two\nlines", ("a note",)), tmp_path / name)
    trace = open_trace(tmp_path / name)
    assert [described(each) for each in trace.dispatches] == [described(each) for each in dispatches]
    assert (trace.description, trace.notes) == ("two\nlines", ("a note",))
    assert [path.name for path in tmp_path.iterdir()] == [name]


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


def test_a_zip_of_equal_dispatches_is_no_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ZIP_RATIO_FROM", 0)
    write_trace(Trace((replace(gemm(), groups=(0, 0, 0), memories=(), buffers=()),) * 5000), tmp_path / "t.zip")
    assert len(open_trace(tmp_path / "t.zip").dispatches) == 5000


@pytest.mark.parametrize(("limit", "most"), [("MANIFEST_NODES", 9000), ("MANIFEST_SIZE", 2_200_000), ("DISPATCHES", 9)])
def test_the_writer_stops_before_the_readers_limit(tmp_path, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    monkeypatch.setattr("tracetool.trace.writer._SPELLED_OUT", 5)
    dispatch = replace(gemm(), push_constants=bytes(1024))
    writer = TraceWriter(tmp_path / "t")
    with pytest.raises(OSError, match="has room for only"):
        for _ in range(10_000):
            writer.add(dispatch)
    writer.close()
    assert len(open_trace(tmp_path / "t").dispatches) == writer.count > 0


def test_the_path_of_a_manifest_names_its_folder(tile, tmp_path):
    with pytest.raises(TracetoolError, match="holds other files"):
        write_trace(Trace(()), tile / "trace.yaml", force=True)
    write_trace(open_trace(tile), tmp_path / "new/trace.yaml")
    assert (tmp_path / "new/trace.yaml").is_file() and len(open_trace(tmp_path / "new").dispatches) == 1


def test_the_current_folder_is_not_taken_from_under_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TracetoolError, match="the current folder"):
        write_trace(Trace(()), ".")
