"""Work as bytes. Data is named by its content and travels apart from the work, so a worker gets each chunk once."""

import io
import pickle
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import zstandard

from tracetool.trace.blobs import Blob, BlobStore
from tracetool.trace.bundle import open_bundle
from tracetool.trace.data import Data, InMemory, Zeros, chunk_slices, digest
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
        self._chunks: set[bytes] = set()

    def parcels(self, needed: Iterable[Data]) -> Iterator[list[bytes]]:
        """The compressed chunks that the worker lacks. A parcel counts as delivered once the next is asked for."""
        frames: dict[bytes, bytes] = {}
        size = 0
        missing = [data for data in needed if data.key not in self._keys]
        for name, chunk in (each for data in missing for each in _chunks_of(data)):
            if name in self._chunks or name in frames:
                continue
            frames[name] = zstandard.compress(chunk, 1)
            size += len(frames[name])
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

    def unpack(self, packed: bytes) -> Any:
        @cache
        def load(is_shader: bool, key: str, size: int) -> Shader | Data:
            blob = Blob(self._bundle, key, size)
            return Shader(blob.read().tobytes()) if is_shader else blob

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, name: tuple[bool, str, int]) -> Shader | Data:
                return load(*name)

        return Unpacker(io.BytesIO(zstandard.decompress(packed))).load()


def _chunks_of(data: Data) -> Iterator[tuple[bytes, bytes]]:
    """With their digests, and as a bundle stores them: longer data has the list of its chunks as a further one."""
    content, names = data.read(), []
    for part in chunk_slices(data.size):
        names.append(digest(content[part]))
        yield names[-1], content[part].tobytes()
    if len(names) > 1:
        listing = b"".join(names)
        yield digest(listing), listing
