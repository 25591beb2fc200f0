"""Checks the path for a new trace. This imports little, so that `capture` can check before it starts anything."""

import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from tracetool.output import check_target
from tracetool.trace import limits

TRACE_FILES = ("trace.yaml", "shaders/" + "[0-9a-f]" * 16 + ".spv", "blobs/*", "run/*")
"""The patterns of the files in a trace that tracetool writes."""

_CHECKSUM = b"# Written by tracetool; checksum "
_WRITTEN_NAME = re.compile(
    r"shaders/[0-9a-f]{16}\.spv|blobs/([0-9a-f]{40}\.zst|[0-9]+\.pack|index)"
    r"|run/(dispatches|events)(\.pages|-[0-9]+\.tail)"
)


def check_trace_target(path: str | os.PathLike[str], force: bool) -> Path:
    """The folder or zip to write. As in reading, the path of a trace.yaml names its folder."""
    target = Path(path).parent if Path(path).name == "trace.yaml" else Path(path)
    check_target(target, force, TRACE_FILES, is_written_trace)
    return target


def is_written_trace(path: Path) -> bool:
    """Whether tracetool wrote this folder or zip, and nobody has changed or added to it."""
    import zipfile

    try:
        if path.is_dir():
            names = {file.relative_to(path).as_posix() for file in path.rglob("*") if not file.is_dir()}
            return _is_written(names, lambda name: (path / name).open("rb"))
        with zipfile.ZipFile(path) as archive:
            return _is_written({name for name in archive.namelist() if not name.endswith("/")}, archive.open)
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        return False


def _is_written(names: set[str], open_member: Callable[[str], IO[bytes]]) -> bool:
    others = names - {"trace.yaml"}
    if others == names or not all(map(_WRITTEN_NAME.fullmatch, others)):
        return False
    with open_member("trace.yaml") as manifest:
        text = manifest.read(limits.MANIFEST_SIZE)
    if text.startswith(b"format: 1\n"):  # It has no checksum, but nobody names files by their hashes by hand.
        return bool(others)
    return text == with_checksum(text[: text.rfind(_CHECKSUM)])


def with_checksum(manifest: bytes) -> bytes:
    """The last line of a trace.yaml that tracetool writes shows that nobody has edited it."""
    return manifest + _CHECKSUM + b"%08x\n" % zlib.crc32(manifest)
