"""The files of a trace, in a folder or a zip. Nothing outside it is ever opened."""

import lzma
import os
import posixpath
import shutil
import stat
import struct
import tempfile
import unicodedata
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from tracetool import system
from tracetool.errors import TraceError
from tracetool.output import note_input
from tracetool.trace import access, limits
from tracetool.trace.fileio import RandomAccessFile

MANIFEST = "trace.yaml"

# zipfile raises RuntimeError for encrypted entries and unknown methods, and ValueError for offsets before the start.
_READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_LOCAL_HEADER = struct.Struct("<26xHH")
"""Of a zip's entry: the lengths of the name and of the extra field, which lie between it and the content."""


class Bundle(ABC):
    """Bundles are equal if they are copies of one, so a driver's process keeps its files open between dispatches."""

    manifest: str
    _identity: tuple[Any, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bundle) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @abstractmethod
    def share(self, name: str) -> None:
        """Lets driver processes read a file, or the files directly in a folder."""

    @abstractmethod
    def _random_access(self, name: str) -> RandomAccessFile: ...

    @abstractmethod
    def _locate(self, name: str) -> tuple[Any, int]:
        """What `_open` takes, and the file's size."""

    @abstractmethod
    def _open(self, place: Any) -> IO[bytes]: ...

    def _read(self, place: Any, size: int) -> bytes:
        with self._open(place) as file:
            return file.read(size)

    def has(self, name: str) -> bool:
        with _reading(name):
            try:
                self._locate(_inside(name))
            except FileNotFoundError:
                return False
        return True

    def random_access(self, name: str) -> RandomAccessFile:
        """The file at the size that it had when it was first asked for, or after `close_files`."""
        return _kept_open(self, name)

    def reopen(self, name: str) -> RandomAccessFile:
        """The file as it is now. It bypasses the kept files, among which another thread may put an older view."""
        self.close_files()
        with _reading(name):
            return self._random_access(name)

    @staticmethod
    def close_files() -> None:
        _kept_open.cache_clear()

    def start(self, name: str, count: int) -> tuple[bytes, int]:
        """Up to `count` bytes of a file, and its size."""
        with _reading(name):
            place, size = self._locate(_inside(name))
            return self._read(place, min(count, size)) if count else b"", size

    @contextmanager
    def open(self, name: str, limit: int | None = None) -> Iterator[IO[bytes]]:
        with _reading(name):
            place, _ = self._locate(_inside(name)) if limit is None else self._within(name, limit)
            with self._open(place) as file:
                yield file

    def read(self, name: str, limit: int) -> bytes:
        with _reading(name):
            return self._read(*self._within(name, limit))

    @abstractmethod
    def parts(self, name: str, start: int, sizes: Iterable[int]) -> Iterator[bytes]:
        """Consecutive parts of a file, from `start` on."""

    def _within(self, name: str, limit: int) -> tuple[Any, int]:
        place, size = self._locate(_inside(name))
        if size > limit:
            raise TraceError(f"{name} has {size:,} bytes; the limit is {limit:,}")
        return place, size


class _Folder(Bundle):
    def __init__(self, root: str, manifest: str) -> None:
        self._root = root
        self.manifest = manifest
        self._identity = (root, os.urandom(8))  # The folder may have been replaced since it was last opened.
        self._real_folders: dict[str, str] = {}
        self._shared: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Folder, (self._root, self.manifest), {"_identity": self._identity, "_real_folders": self._real_folders}

    def share(self, name: str) -> None:
        if name not in self._shared:
            access.share(self._resolve(_inside(name), name))
            self._shared.add(name)

    def parts(self, name: str, start: int, sizes: Iterable[int]) -> Iterator[bytes]:
        """The file stays open: many dispatches may share it, and a driver's process asks its parent for each open."""
        file = self.random_access(_inside(name))
        with _reading(name):
            for size in sizes:
                yield _whole(file.read(start, size), size)
                start += size

    def _random_access(self, name: str) -> RandomAccessFile:
        descriptor = access.open_file(self._locate(name)[0])
        return RandomAccessFile(descriptor, os.fstat(descriptor).st_size)

    def _locate(self, name: str) -> tuple[str, int]:
        folder, file = posixpath.split(name)
        if folder not in self._real_folders:
            self._real_folders[folder] = self._resolve(folder, name)
        path = os.path.join(self._real_folders[folder], file)
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            path = self._resolve(name, name)
            status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise TraceError(f"{name} is not a regular file")
        if folder != "blobs":  # Format 1 has very many of those, and trace.yaml stands for them.
            note_input(status)
        return path, status.st_size

    def _resolve(self, part: str, name: str) -> str:
        path = Path(os.path.realpath(os.path.join(self._root, part)))
        if not path.is_relative_to(self._root):
            raise TraceError(f"{name} leads outside the trace, through a link; copy the file into the trace's folder")
        return str(path)

    def _open(self, place: str) -> IO[bytes]:
        return open(place, "rb", opener=access.open_file)

    def _read(self, place: str, size: int) -> bytes:
        """Reads with half the system calls of `open`. Each hands over the GIL, which is slow among many threads."""
        file = access.open_file(place)
        try:
            content = b""
            while len(content) < size and (more := os.read(file, size - len(content))):
                content += more
            return content
        finally:
            os.close(file)


class _Zip(Bundle):
    manifest = MANIFEST

    def __init__(self, path: str) -> None:
        status = os.stat(path)
        # Only the identity is kept, so that this pickles small and thousands of open traces need few descriptors.
        self._identity = (path, status.st_ino, status.st_mtime_ns, status.st_size)
        _index(self._identity)
        note_input(status)

    def share(self, name: str) -> None:
        access.share(self._identity[0])

    def parts(self, name: str, start: int, sizes: Iterable[int]) -> Iterator[bytes]:
        with self.open(name) as file:
            file.seek(start)
            yield from (_whole(file.read(size), size) for size in sizes)

    def _random_access(self, name: str) -> RandomAccessFile:
        entry, size = self._within(name, limits.TABLE_SIZE)
        with self._open(entry) as member:  # This checks the entry's local header.
            if entry.compress_type != zipfile.ZIP_STORED:  # Somebody has zipped the folder again.
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(member, copy)
                    return RandomAccessFile(os.dup(copy.fileno()), size)
        archive = RandomAccessFile(access.open_file(self._identity[0]), self._identity[-1])
        header = _LOCAL_HEADER.unpack(archive.read(entry.header_offset, _LOCAL_HEADER.size))
        archive.narrow(entry.header_offset + _LOCAL_HEADER.size + sum(header), size)
        return archive

    def _locate(self, name: str) -> tuple[zipfile.ZipInfo, int]:
        entries = _index(self._identity)[1]
        if name not in entries:
            raise FileNotFoundError
        entry = entries[name]
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise TraceError(f"{name} is a link; put the file itself into the zip")
        # For other methods zipfile inflates all that it has read at once, however much that is.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise TraceError(f"{name} is compressed with another method than Deflate; unpack the zip first")
        return entry, entry.file_size

    def _open(self, place: zipfile.ZipInfo) -> IO[bytes]:
        return _index(self._identity)[0].open(place)

    def _within(self, name: str, limit: int) -> tuple[zipfile.ZipInfo, int]:
        entry, size = super()._within(name, limit)
        if size > limits.ZIP_RATIO_FROM and size > limits.ZIP_RATIO * entry.compress_size:
            raise TraceError(f"{name} unpacks to {size:,} bytes, over the limit of {limits.ZIP_RATIO} times its size")
        return entry, size


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()


def open_bundle(path: Path) -> Bundle:
    """`path` is a folder, a YAML file in one, or a zip."""
    if not path.exists():
        raise TraceError("there is no such file or folder")
    if path.is_dir():
        return _Folder(os.path.realpath(path), MANIFEST)
    if is_manifest(path):
        return _Folder(os.path.realpath(path.parent), path.name)
    if not path.is_file():
        raise TraceError("this is not a folder or a regular file")
    try:
        return _Zip(os.path.realpath(path))
    except _READ_ERRORS as error:
        raise TraceError(f"this is not a trace folder, a trace.yaml or a whole zip file ({error})") from None


@lru_cache(maxsize=64)
def _kept_open(bundle: Bundle, name: str) -> RandomAccessFile:
    with _reading(name):
        return bundle._random_access(name)


class _Archive(zipfile.ZipFile):
    def __init__(self, path: str) -> None:
        self._file = open(path, "rb", opener=access.open_file)  # noqa: SIM115
        super().__init__(self._file)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


@lru_cache(maxsize=16)
def _index(identity: tuple[Any, ...]) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """The zip's entries, named relative to its trace.yaml, since file managers add a top folder."""
    archive = _Archive(identity[0])
    entries: dict[str, zipfile.ZipInfo] = {}
    for entry in archive.infolist():
        name = entry.filename.replace("\\", "/")
        if entries.setdefault(name, entry) is not entry:
            raise TraceError(f"the zip holds {name} twice")
    manifests = [name for name in entries if name.rpartition("/")[2] == MANIFEST and "__MACOSX/" not in name]
    if MANIFEST not in manifests and len(manifests) != 1:
        raise TraceError(f"the zip holds {len(manifests)} files named {MANIFEST}; a trace has one")
    top = "" if MANIFEST in manifests else manifests[0].removesuffix(MANIFEST)
    entries = {name.removeprefix(top): entry for name, entry in entries.items() if name.startswith(top)}
    for name in [name for name in entries if not name.isascii()]:
        # Info-ZIP and macOS write UTF-8 names without the flag that says so, and macOS decomposes accents.
        flagged = entries[name].flag_bits & 0x800
        text = name if flagged else name.encode("cp437").decode(errors="replace")
        for form in ("NFC", "NFD"):
            entries.setdefault(unicodedata.normalize(form, text), entries[name])
    return archive, entries


def _whole(content: bytes, size: int) -> bytes:
    if len(content) < size:
        raise EOFError("it has become shorter since the trace was opened")
    return content


def _inside(name: str) -> str:
    clean = posixpath.normpath(name.replace("\\", "/"))
    if clean.partition("/")[0] in ("", "..") or clean[1:2] == ":" or (system.COLON_IS_SPECIAL and ":" in clean):
        raise TraceError(f"{name} lies outside the trace; copy the file into the trace's folder")
    return clean


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TraceError(f"the trace has no file {name}") from None
    except _READ_ERRORS as error:
        raise TraceError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
