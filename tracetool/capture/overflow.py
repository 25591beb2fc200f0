"""Holds chunks outside a trace that is full. Each is a file, which goes with the last reference to its digest."""

import itertools
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from tracetool.trace import frames
from tracetool.trace.data import Bytes, Chunked, key_of
from tracetool.trace.writer import TraceWriter


class _File:
    def __init__(self, path: Path, frame: bytes) -> None:
        weakref.finalize(self, path.unlink, missing_ok=True)
        self.path, self.size = path, path.write_bytes(frame)


class _HeldDigest(bytes):
    file: _File


class Overflow:
    """Safe to use from several threads."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self.folder = writer.staging / "overflow"
        self._files: weakref.WeakValueDictionary[bytes, _File] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def store_chunk(self, name: bytes, content: Bytes | bytes) -> bytes:
        """Returns `name`, as an object that keeps the chunk."""
        if self._writer.frame_size(name) is not None:
            return name
        with self._lock:
            file = self._files.get(name)
        if file is None:
            self.folder.mkdir(exist_ok=True)
            file = _File(self.folder / str(next(self._numbers)), frames.compress(content))
            with self._lock:
                file = self._files.setdefault(name, file)
        held = _HeldDigest(name)
        held.file = file
        return held

    def join(self, digests: list[bytes], size: int) -> Chunked:
        return _Overflowed(digests, size, self._frame)

    def frame_size(self, name: bytes) -> int:
        """The compressed size of a chunk that is held here or stored in the trace."""
        return name.file.size if isinstance(name, _HeldDigest) else self._writer.frame_size(name) or 0

    def _frame(self, name: bytes) -> bytes:
        return name.file.path.read_bytes() if isinstance(name, _HeldDigest) else self._writer.join([name], 1).frame(0)


class _Overflowed(Chunked):
    def __init__(self, digests: list[bytes], size: int, frame: Callable[[bytes], bytes]) -> None:
        self._digests, self.size, self._frame = digests, size, frame
        self.key = key_of(digests)

    @property
    def digests(self) -> list[bytes]:
        return self._digests

    def frame(self, number: int) -> bytes:
        return self._frame(self._digests[number])

    def read_chunk_into(self, number: int, out: Bytes) -> None:
        frames.decompress(self.frame(number), out.size, out)
