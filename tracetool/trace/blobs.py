"""Stored data: chunks that are named by their hash, compressed, and kept once each."""

import os
import re
import threading
from functools import lru_cache
from pathlib import Path

import numpy as np
import zstandard

from tracetool.errors import TraceError
from tracetool.trace.bundle import Bundle, open_bundle
from tracetool.trace.data import CHUNK_SIZE, DIGEST_SIZE, Bytes, Data, digest, for_chunks, key_of

FOLDER = "blobs"
REFERENCE = re.compile(rf"{FOLDER}/([0-9a-f]{{{2 * DIGEST_SIZE}}})")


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

    def read(self) -> Bytes:
        if 0 < self.size <= CHUNK_SIZE:
            return np.frombuffer(_small_blob(self.bundle, self.key, self.size), np.uint8)
        return super().read()

    def read_into(self, out: Bytes) -> None:
        if not self.size:
            return
        if self.size <= CHUNK_SIZE:
            out[:] = self.read()
            return
        digests = _chunk(self.bundle, self.key, -(-self.size // CHUNK_SIZE) * DIGEST_SIZE)

        def load(part: slice) -> None:
            start = part.start // CHUNK_SIZE * DIGEST_SIZE
            chunk = _chunk(self.bundle, digests[start : start + DIGEST_SIZE].hex(), part.stop - part.start)
            out[part] = np.frombuffer(chunk, np.uint8)

        for_chunks(self.size, load)


def _chunk(bundle: Bundle, key: str, size: int) -> bytes:
    name = _file_name(key)
    frame = bundle.read(name, 2 * size + 1024)
    try:
        # The size is checked first, since the decompressor allocates what the frame claims.
        if zstandard.frame_content_size(frame) != size:
            raise TraceError(f"{name} does not hold the {size:,} bytes that trace.yaml gives it")
        chunk = _codecs.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        raise TraceError(f"{name} is damaged or cut short") from None
    if digest(chunk).hex() != key:
        raise TraceError(f"{name} was altered: its content does not have the hash in its name")
    return chunk


# One dispatch's output is usually the next one's input, and what a later one overwrites.
_small_blob = lru_cache(maxsize=64)(_chunk)


class BlobStore:
    """Writes blobs into a trace's folder. Safe to use from several threads."""

    def __init__(self, root: Path) -> None:
        (root / FOLDER).mkdir()
        self._root = str(root)
        self._bundle = open_bundle(root)
        # By the first byte of a chunk's digest.
        self._locks = [threading.Lock() for _ in range(256)]
        self._sizes = [0] * 256
        self._chunks: set[bytes] = set()
        self._copies: dict[tuple[str, int], Blob] = {}

    def store_chunk(self, content: Bytes | bytes) -> bytes:
        """Returns the chunk's digest."""
        name = digest(content)
        # A second thread with the same chunk waits, so that no dispatch is added before its chunks are whole.
        with self._locks[name[0]]:
            if name not in self._chunks:
                self._write(name, _codecs.compressor.compress(content if isinstance(content, bytes) else content.data))
        return name

    @property
    def stored_size(self) -> int:
        return sum(self._sizes)

    def _write(self, name: bytes, frame: bytes) -> None:
        path = os.path.join(self._root, _file_name(name.hex()))
        try:
            _write_file(path, frame)
        except OSError:
            Path(path).unlink(missing_ok=True)
            raise
        self._chunks.add(name)
        self._sizes[name[0]] += len(frame)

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
        if data.size <= CHUNK_SIZE:  # A long trace has too many of these to remember.
            return self.store(data.read())
        identity = (data.key, data.size)
        if identity not in self._copies:
            self._copies[identity] = self.store(data.read())
        return self._copies[identity]


def _write_file(path: str, content: bytes) -> None:
    """With half the system calls of `open`. Each hands over the GIL, which is slow with a thread on every core."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0), 0o666)
    try:
        rest = memoryview(content)
        while rest:
            rest = rest[os.write(file, rest) :]
    finally:
        os.close(file)


def _file_name(key: str) -> str:
    return f"{FOLDER}/{key}.zst"
