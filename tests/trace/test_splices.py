"""A chunk that lies across two stored ones takes no room of its own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tracetool.errors import TraceError
from tracetool.trace import frames
from tracetool.trace.blobs import BlobStore, Cover
from tracetool.trace.data import CHUNK_SIZE

NOISE = np.frombuffer(np.random.default_rng(0).bytes(3 * CHUNK_SIZE), np.uint8)


def store_from(store, start, cut=0):
    """The chunk at `start`, with the two that are cut at `cut` around it. Returns it, and the room that it took."""
    size, cover = store.stored_size, Cover(NOISE[cut : cut + 2 * CHUNK_SIZE], start - cut)
    names = store.store_chunks([NOISE[start : start + CHUNK_SIZE]], [cover])
    return store.join(names, CHUNK_SIZE), store.stored_size - size


@pytest.mark.parametrize("start", [1, 4096, CHUNK_SIZE - 1])
def test_it_reads_back_and_is_copied_whole(tmp_path, start):
    (tmp_path / "other").mkdir()
    store, other = BlobStore(tmp_path), BlobStore(tmp_path / "other")
    store.store(NOISE)
    blob, room = store_from(store, start)
    assert room < 100 and np.array_equal(blob.read(), NOISE[start : start + CHUNK_SIZE])
    assert store.frame_size(blob.digests[0]) >= CHUNK_SIZE
    copy = other.adopt(store.join(2 * blob.digests, 2 * CHUNK_SIZE))
    assert np.array_equal(copy.read(), np.tile(NOISE[start : start + CHUNK_SIZE], 2))


@pytest.mark.parametrize("known", [0, 1, 2])
def test_a_copy_stays_a_splice_only_beside_both_halves(tmp_path, known):
    """It never brings a half along, since the rest of that is other data."""
    (tmp_path / "other").mkdir()
    store, other = BlobStore(tmp_path), BlobStore(tmp_path / "other")
    store.store(NOISE)
    blob, _ = store_from(store, 4096)
    for chunk in NOISE.reshape(3, -1)[:known]:
        other.store(chunk)
    size, copy = other.stored_size, other.adopt(store.join(2 * blob.digests, 2 * CHUNK_SIZE))
    assert np.array_equal(copy.read(), np.tile(NOISE[4096 : 4096 + CHUNK_SIZE], 2))
    assert round((other.stored_size - size) / CHUNK_SIZE) == (known < 2)


def test_it_is_made_only_of_chunks_that_are_stored_whole(tmp_path):
    store = BlobStore(tmp_path)
    store.store(NOISE[:CHUNK_SIZE])
    assert store_from(store, 50)[1] > CHUNK_SIZE
    store.store(NOISE)
    store_from(store, 100), store_from(store, CHUNK_SIZE + 100, CHUNK_SIZE)
    blob, room = store_from(store, 200, 100)
    assert room > CHUNK_SIZE and np.array_equal(blob.read(), NOISE[200 : 200 + CHUNK_SIZE])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda splice, _: splice._replace(offset=8), "was altered"),
        (lambda splice, _: splice._replace(offset=2**32 - 1), "is damaged"),
        (lambda splice, name: splice._replace(first=name), "is damaged"),
        (lambda splice, _: splice._replace(second=bytes(range(20))), "has no blobs/"),
    ],
)
def test_damage_is_named(tmp_path, change, message):
    store = BlobStore(tmp_path)
    store.store(NOISE[:CHUNK_SIZE]), store.store(NOISE[CHUNK_SIZE : 2 * CHUNK_SIZE])
    blob, _ = store_from(store, 4)
    pack = tmp_path / "blobs/0.pack"
    rest, frame = pack.read_bytes()[: -frames.SPLICE_SIZE], pack.read_bytes()[-frames.SPLICE_SIZE :]
    pack.write_bytes(rest + change(frames.Splice.of(frame), blob.digests[0]).frame())
    with pytest.raises(TraceError, match=message):
        blob.read()


def test_threads_that_share_chunks_store_each_once(tmp_path):
    store, rng = BlobStore(tmp_path), np.random.default_rng(0)
    chunks = [rng.bytes(1000) for _ in range(600)]

    def store_and_read(numbers):
        names = store.store_chunks([chunks[number] for number in numbers])
        return [store.join([name], 1000).read().tobytes() for name in names] == [chunks[each] for each in numbers]

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(store_and_read, [rng.integers(n, n + 40, 32) for n in range(0, 560, 4)]))
    assert sum(pack.stat().st_size for pack in tmp_path.glob("blobs/*.pack")) < 600 * 1020
