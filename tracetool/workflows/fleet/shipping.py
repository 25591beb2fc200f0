"""Serializes a task for a Dask worker. Buffer data is sent separately, by hash, so a worker gets each chunk once."""

import io
import pickle
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import zstandard

from tracetool.trace.blobs import Blob, BlobStore
from tracetool.trace.bundle import open_bundle
from tracetool.trace.data import CHUNK_SIZE, DIGEST_SIZE, Data, InMemory, Zeros, chunk_slices
from tracetool.trace.model import Shader

# Dask warns of tasks from 10 MB on.
_PARCEL_SIZE = 8 << 20


def pack(work: object) -> tuple[bytes, list[Data]]:
    """The pickled work, and the data that it names."""
    named: dict[str, Data] = {}

    class Packer(pickle.Pickler):
        def persistent_id(self, item: object) -> tuple[bool, str, int] | None:
            if isinstance(item, Shader):
                data: Data = code_of(item)
            elif isinstance(item, Data) and not isinstance(item, Zeros):
                data = item
            else:
                return None
            named[data.key] = data
            return isinstance(item, Shader), data.key, data.size

    code_of = cache(lambda shader: InMemory(shader.code))
    file = io.BytesIO()
    Packer(file).dump(work)
    return zstandard.compress(file.getvalue()), list(named.values())


class Outbox:
    """Remembers what one worker has."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self._chunks: set[str] = set()

    def parcels(self, needed: Iterable[Data]) -> Iterator[list[bytes]]:
        """The compressed chunks that the worker lacks. A parcel counts as delivered once the next is asked for."""
        frames: dict[str, bytes] = {}
        size = 0
        missing = [data for data in needed if data.key not in self._keys]
        for chunk in (each for data in missing for each in _chunks_of(data)):
            if chunk.key in self._chunks or chunk.key in frames:
                continue
            frames[chunk.key] = zstandard.compress(chunk.read().data, 1)
            size += len(frames[chunk.key])
            if size >= _PARCEL_SIZE:
                yield list(frames.values())
                self._chunks.update(frames)
                frames, size = {}, 0
        if frames:
            yield list(frames.values())
        self._chunks.update(frames)
        self._keys.update(data.key for data in missing)


class Inbox:
    def __init__(self, folder: Path) -> None:
        self._store = BlobStore(folder)
        self._bundle = open_bundle(folder)

    def receive(self, frames: list[bytes]) -> None:
        for frame in frames:
            self._store.store_chunk(zstandard.decompress(frame))

    def close(self) -> None:
        self._store.close()
        self._bundle.close_files()

    def unpack(self, packed: bytes) -> Any:
        @cache
        def load(is_shader: bool, key: str, size: int) -> Shader | Data:
            blob = Blob(self._bundle, key, size)
            return Shader(blob.read().tobytes()) if is_shader else blob

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, name: tuple[bool, str, int]) -> Shader | Data:
                return load(*name)

        return Unpacker(io.BytesIO(zstandard.decompress(packed))).load()


def _chunks_of(data: Data) -> Iterator[Data]:
    """The chunks as a bundle stores them: longer data has the list of its chunks' digests as a further one."""
    parts = chunk_slices(data.size)
    if len(parts) <= 1:
        yield data
    elif isinstance(data, Blob) and len(parts) * DIGEST_SIZE <= CHUNK_SIZE:
        # A capture's buffers share most of their chunks, so those that were sent are not even read.
        yield (listing := Blob(data.bundle, data.key, len(parts) * DIGEST_SIZE))
        for name, part in zip(listing.read().reshape(-1, DIGEST_SIZE), parts, strict=True):
            yield Blob(data.bundle, name.tobytes().hex(), part.stop - part.start)
    else:
        content = data.read()
        chunks = [InMemory(content[part]) for part in parts]
        yield from chunks
        yield InMemory(b"".join(bytes.fromhex(chunk.key) for chunk in chunks))
