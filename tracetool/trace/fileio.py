"""Files that are read and written at given offsets, by several threads at once."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from tracetool import system

_KEPT_PAGES = 2048


class RandomAccessFile:
    """Owns a descriptor, which is closed with the last reference."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self._start = 0
        self.size = size
        self._pages: dict[tuple[int, int], bytes] = {}

    @classmethod
    def for_writing(cls, path: Path) -> Self:
        descriptor = system.open_for_writing(str(path))
        return cls(descriptor, os.fstat(descriptor).st_size)

    def narrow(self, start: int, size: int) -> None:
        """From now on it reads only this part, such as a member of a zip."""
        self._start, self.size = start, size

    def read(self, offset: int, size: int) -> bytes:
        """Fewer bytes at the end of the file."""
        size = min(size, self.size - offset)
        return system.pread(self._descriptor, size, self._start + offset) if size > 0 else b""

    def read_kept(self, offset: int, size: int) -> bytes:
        """Like `read`, but a few small parts are read only once, and so may be out of date."""
        if (page := self._pages.get((offset, size))) is None:
            if len(self._pages) >= _KEPT_PAGES:
                self._pages.clear()
            page = self._pages[offset, size] = self.read(offset, size)
        return page

    def write(self, offset: int, content: bytes | memoryview) -> None:
        """A write that fails, as on a full disk, leaves the file at its old size."""
        written = 0
        try:
            while written < len(content):
                written += system.pwrite(self._descriptor, memoryview(content)[written:], offset + written)
        except BaseException:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self.size)
            raise
        self.size = max(self.size, offset + written)

    def append(self, content: bytes | memoryview) -> None:
        self.write(self.size, content)

    def __del__(self) -> None:
        os.close(self._descriptor)
