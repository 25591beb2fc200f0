"""Stored data: chunks that are named by their hash, compressed, and kept once each."""

import re
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from tracetool.errors import TraceError
from tracetool.trace import format1, packs
from tracetool.trace.bundle import Bundle, open_bundle
from tracetool.trace.data import CHUNK_SIZE, DIGEST_SIZE, Bytes, Data, digest, for_chunks, key_of
from tracetool.trace.packs import FOLDER

REFERENCE = re.compile(rf"{FOLDER}/([0-9a-f]{{{2 * DIGEST_SIZE}}})")
_REMEMBERED = 8192


class _Codecs(threading.local):
    def __init__(self) -> None:
        # Numeric data gains from entropy coding, which every level has, and little from the higher levels' searches.
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


class Blob(Data):
    def __init__(self, bundle: Bundle, key: str, size: int) -> None:
        self.bundle = bundle
        self.key = key
        self.size = size

    def __reduce__(self) -> tuple[Any, ...]:
        self.bundle.share(FOLDER)
        return Blob, (self.bundle, self.key, self.size)

    def read(self) -> Bytes:
        if 0 < self.size <= CHUNK_SIZE:
            return np.frombuffer(_small_blob(self.bundle, bytes.fromhex(self.key), self.size), np.uint8)
        return super().read()

    def read_into(self, out: Bytes) -> None:
        if not self.size:
            return
        if self.size <= CHUNK_SIZE:
            out[:] = self.read()
            return
        self._read_chunks(0, out)

    def read_range(self, start: int, stop: int) -> Bytes:
        if self.size <= CHUNK_SIZE or start == stop:
            return self.read()[start:stop] if start < stop else np.empty(0, np.uint8)
        first, end = start - start % CHUNK_SIZE, min(stop + -stop % CHUNK_SIZE, self.size)
        out = np.empty(end - first, np.uint8)
        self._read_chunks(first, out)
        return out[start - first : stop - first]

    def chunk_digests(self) -> list[bytes]:
        if self.size <= CHUNK_SIZE:
            return [bytes.fromhex(self.key)] if self.size else []
        listing = self._listing()
        return [listing[start : start + DIGEST_SIZE] for start in range(0, len(listing), DIGEST_SIZE)]

    def _listing(self) -> bytes:
        return _small_blob(self.bundle, bytes.fromhex(self.key), -(-self.size // CHUNK_SIZE) * DIGEST_SIZE)

    def _read_chunks(self, offset: int, out: Bytes) -> None:
        digests = self._listing()

        def load(part: slice) -> None:
            start = (offset + part.start) // CHUNK_SIZE * DIGEST_SIZE
            chunk = read_chunk(self.bundle, digests[start : start + DIGEST_SIZE], part.stop - part.start)
            out[part] = np.frombuffer(chunk, np.uint8)

        for_chunks(out.size, load)


def read_chunk(bundle: Bundle, name: bytes, size: int) -> bytes:
    read_frame = packs.read_frame if _is_packed(bundle) else format1.read_frame
    frame = read_frame(bundle, name, 2 * size + 1024)
    try:
        # The size is checked first, since the decompressor allocates what the frame claims.
        if zstandard.frame_content_size(frame) != size:
            raise TraceError(f"{FOLDER}/{name.hex()} does not hold the {size:,} bytes that trace.yaml gives it")
        chunk = _codecs.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        raise TraceError(f"{FOLDER}/{name.hex()} is damaged or cut short") from None
    if digest(chunk) != name:
        raise TraceError(f"{FOLDER}/{name.hex()} was altered: its content does not have the hash in its name")
    return chunk


# One dispatch's output is usually the next one's input, and what a later one overwrites.
_small_blob = lru_cache(maxsize=64)(read_chunk)


@lru_cache(maxsize=64)
def _is_packed(bundle: Bundle) -> bool:
    return bundle.has(packs.INDEX)


class BlobStore:
    """Writes blobs into a trace's folder. Safe to use from several threads."""

    def __init__(self, root: Path) -> None:
        self._packs = packs.PackWriter(root)
        self._bundle = open_bundle(root)
        # By the first byte of a chunk's digest.
        self._locks = [threading.Lock() for _ in range(256)]
        self._recent_chunks: set[bytes] = set()
        self._recent_copies: set[tuple[str, int]] = set()

    @property
    def stored_size(self) -> int:
        return self._packs.stored_size

    def store_chunk(self, content: Bytes | bytes) -> bytes:
        """Returns the chunk's digest."""
        name = digest(content)
        if name not in self._recent_chunks:
            # A second thread with the same chunk waits, so that no dispatch is added before its chunks are whole.
            with self._locks[name[0]]:
                if name not in self._packs:
                    self._packs.add(
                        name, _codecs.compressor.compress(content if isinstance(content, bytes) else content.data)
                    )
            _remember(self._recent_chunks, name)
        return name

    def close(self) -> None:
        self._packs.close()

    def join(self, digests: list[bytes], size: int) -> Blob:
        """The blob that consists of these stored chunks. All but the last have CHUNK_SIZE bytes."""
        if len(digests) > 1:
            self.store_chunk(b"".join(digests))
        return Blob(self._bundle, key_of(digests), size)

    def store(self, content: Bytes) -> Blob:
        return self.join(for_chunks(content.size, lambda part: self.store_chunk(content[part])), content.size)

    def adopt(self, data: Data) -> Blob:
        """The same content, in this store."""
        if isinstance(data, Blob) and data.bundle is self._bundle:
            return data
        if data.size <= CHUNK_SIZE:
            return self.store(data.read())
        if (identity := (data.key, data.size)) not in self._recent_copies:
            self.store(data.read())
            _remember(self._recent_copies, identity)
        return Blob(self._bundle, *identity)


def _remember(recent: set[Any], item: object) -> None:
    if len(recent) >= _REMEMBERED:
        recent.clear()
    recent.add(item)
