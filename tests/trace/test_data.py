import numpy as np

from tracetool.trace.blobs import Blob, BlobStore
from tracetool.trace.data import CHUNK_SIZE, InMemory, Overlay, differing_span, same_data


def test_a_differing_span_holds_every_difference_and_little_else():
    rng = np.random.default_rng(0)
    content = rng.integers(0, 256, 5 * CHUNK_SIZE + 77, np.uint8)
    for _ in range(60):
        cut = int(rng.choice([0, CHUNK_SIZE, 1000]))
        start = cut + int(rng.choice([0, 5, CHUNK_SIZE]))
        size = int(rng.choice([0, 9, 2 * CHUNK_SIZE, content.size - start]))
        other, changed = content[cut:].copy(), InMemory(content[cut:])
        for at in rng.choice([0, 4, 5, CHUNK_SIZE - 1, CHUNK_SIZE, 3 * CHUNK_SIZE, other.size - 1], rng.integers(3)):
            other[at] ^= 1
            changed = Overlay(changed, int(at), other[at : at + 1].copy())
        places = np.flatnonzero(content[start : start + size] != other[start - cut : start - cut + size])
        found = differing_span(InMemory(content), start, changed, start - cut, size)
        assert bool(found) == bool(places.size)
        if found:
            assert 0 <= found[0] <= places[0] and places[-1] < found[1] <= size
            assert cut % CHUNK_SIZE or found[1] - found[0] <= places[-1] - places[0] + 2 * CHUNK_SIZE


def test_stored_data_is_compared_without_reading_it(tmp_path, monkeypatch):
    content = np.random.default_rng(0).integers(0, 256, 3 * CHUNK_SIZE, np.uint8)
    other, store = content.copy(), BlobStore(tmp_path)
    other[-1] ^= 1
    first, again, changed = map(store.store, (content, content, other))
    store.close()
    assert same_data(first, InMemory(content)) and not same_data(first, InMemory(other))
    monkeypatch.delattr(Blob, "read_unchecked")
    assert first is not again and same_data(first, again) and not same_data(first, changed)
