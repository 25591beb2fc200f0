"""Remembers which files tracetool wrote, where their content cannot say so: an array, a Makefile, a page.

Each is an empty file in the user's cache, named by the content's hash. So a file that was edited is the user's.
"""

from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from tracetool.toolchain import cache_folder


def remember(file: Path) -> None:
    with suppress(OSError):  # Without a cache, the user has to remove an old output.
        marker = _marker(file)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def is_remembered(file: Path) -> bool:
    return _marker(file).exists()


def _marker(file: Path) -> Path:
    digest = blake3()  # Not through hashlib, which loads OpenSSL.
    with file.open("rb") as content:
        while part := content.read(1 << 20):
            digest.update(part)
    return cache_folder() / "outputs" / digest.hexdigest()[:32]
