import numpy as np
import pytest
import zstandard

from tracetool.trace import frames
from tracetool.trace.data import CHUNK_SIZE

NORMAL = np.random.default_rng(0).standard_normal(CHUNK_SIZE // 2)
CHUNKS = {
    "f32": np.float32(NORMAL[::2]),
    "f16": np.float16(NORMAL),
    "noise": np.random.default_rng(1).integers(0, 256, CHUNK_SIZE, np.uint8),
    "short": np.float32(NORMAL[:1000]),
}


@pytest.mark.parametrize("name", CHUNKS)
def test_a_chunk_comes_back_at_any_alignment(name):
    chunk = CHUNKS[name].view(np.uint8)
    frame = frames.compress(chunk)
    assert np.array_equal(frames.decompress(frame, chunk.size), chunk)
    assert np.array_equal(frames.decompress(frame, chunk.size, np.ones(chunk.size + 1, np.uint8)[1:]), chunk)
    with pytest.raises(ValueError, match="damaged or cut short"):
        frames.decompress(frame[:-9], chunk.size)


def test_floats_are_stored_as_the_documented_planes():
    chunk = np.float32(np.float16(NORMAL[::2])).view(np.uint8)
    frame = frames.compress(chunk)
    assert frame[:1] == b"P" and zstandard.decompress(frame[1:]) == chunk.reshape(-1, 4).T.tobytes()
    assert len(frame) < 0.75 * len(zstandard.compress(chunk.tobytes(), 1))


def test_several_chunks_come_back_at_once():
    chunks = [CHUNKS[name].view(np.uint8) for name in ("f32", "f16", "noise", "noise", "f32", "short")]
    chunks.insert(2, np.zeros(CHUNK_SIZE, np.uint8))
    stored, expected = [memoryview(frames.compress(each)) for each in chunks], np.concatenate(chunks)
    out = np.ones(expected.size + 1, np.uint8)[1:]
    assert frames.decompress_all(stored, out) and np.array_equal(out, expected)
    for wrong in (stored[1][:-9], stored[1][:0], stored[-1], memoryview(zstandard.compress(bytes(2 * CHUNK_SIZE)))):
        assert not frames.decompress_all([stored[0], wrong, *stored[2:]], out)
