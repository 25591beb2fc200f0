"""Outputs that are bound far beyond what a dispatch writes."""

from dataclasses import replace

import numpy as np
import pytest

import tracetool
from support import glsl_kernel
from tracetool.devices.vulkan import chunk_cache
from tracetool.trace.blobs import Blob, BlobStore
from tracetool.trace.data import CHUNK_SIZE, InMemory
from tracetool.trace.model import Buffer, Dispatch, Memory, Trace
from tracetool.trace.writer import write_trace

WORDS = CHUNK_SIZE // 4
COUNT = 12 * WORDS + 5
STORE = """#version 450
layout(binding = 0) buffer D { uint d[]; };
layout(push_constant) uniform P { uint at; };
void main() { d[at] = 7u; }"""


def stores(places):
    """Each dispatch stores one word into what the previous one left."""
    content = np.random.default_rng(0).standard_normal(COUNT, np.float32).view(np.uint32)
    for at in places:
        before, content = content, content.copy()
        content[at] = 7
        memory = Memory(InMemory(before), InMemory(content))
        buffer = Buffer(0, 0, 0, 0, memory.size)
        yield Dispatch(glsl_kernel(STORE), (1, 1, 1), (memory,), (buffer,), np.uint32(at).tobytes())


@pytest.mark.parametrize("stray", [3, 9 * WORDS + 1, COUNT - 1])
def test_a_write_that_the_recording_lacks_is_caught_anywhere_in_the_range(lavapipe, tmp_path, stray):
    first, second, third = stores([0, 5 * WORDS, COUNT - 2])
    unwritten = (replace(second.memories[0], after=second.memories[0].before),)
    wrong = replace(second, push_constants=np.uint32(stray).tobytes(), memories=unwritten)
    write_trace(Trace((first, second, wrong, third)), tmp_path / "t")
    trace = tracetool.open_trace(tmp_path / "t")
    result = tracetool.replay(trace, lavapipe, comparison=tracetool.CompareOptions(exact=True))
    assert [each.verdict for each in result.dispatches] == ["identical", "identical", "mismatch", "identical"]
    assert result.dispatches[2].buffers[0].mismatched == 1
    assert np.array_equal(trace.dispatches[3].array(0), third.array(0))


def test_only_new_chunks_are_read(tmp_path, monkeypatch):
    store, cache, read = BlobStore(tmp_path), chunk_cache.ChunkCache(), []
    original = Blob.read_chunk_into
    monkeypatch.setattr(Blob, "read_chunk_into", lambda *given: read.append(given[1]) or original(*given))
    for dispatch in stores([0, WORDS, 2 * WORDS]):
        [memory] = dispatch.memories
        before, after, uploaded = store.adopt(memory.before), store.adopt(memory.after), np.empty(4 * COUNT, np.uint8)
        with cache.reading():
            cache.read_into(before, uploaded, keep=True)
        assert np.array_equal(uploaded, memory.before.read())
        assert cache.is_recorded(memory.after.read(), after, before, uploaded)
    assert sorted(read) == [*range(12), 12, 12, 12]  # The last chunk is short, and is not kept.


def test_ranges_larger_than_the_cache_and_a_damaged_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_cache, "SLOTS", 5)
    store, cache, rng = BlobStore(tmp_path), chunk_cache.ChunkCache(), np.random.default_rng(1)
    chunks = rng.integers(0, 256, (9, CHUNK_SIZE), np.uint8)
    for _ in range(20):
        contents = chunks[rng.integers(0, 9, (2, 4))].reshape(2, -1)
        stored, outs = [store.store(each) for each in contents], np.empty_like(contents)
        with cache.reading():
            for data, out in zip(stored, outs, strict=True):
                cache.read_into(data, out, keep=True)
        assert np.array_equal(outs, contents) and not cache.served_damage()
    cache._chunks[:, 100] += 1
    with cache.reading():
        cache.read_into(stored[0], outs[0], keep=True)
    assert cache.served_damage()
