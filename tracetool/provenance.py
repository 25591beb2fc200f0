"""Remembers which files tracetool wrote, where their content cannot say so: an array, a Makefile, a page.

Each is an empty file in the user's cache, named by the content's hash. So a file that was edited is the user's.
"""

import hashlib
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
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, blake3).hexdigest()  # type: ignore[type-var]
    return cache_folder() / "outputs" / digest[:32]
