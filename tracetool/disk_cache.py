"""Keeps what takes long to make in the user's cache folder."""

from collections.abc import Callable
from contextlib import suppress

from blake3 import blake3

from tracetool.output import atomic_file
from tracetool.toolchain import cache_folder

_HASH_SIZE = 20


def cached(folder: str, key: str, make: Callable[[], bytes]) -> bytes:
    """`key` is all that the content depends on. A file holds a hash, then the content. A damaged one is made again."""
    path = cache_folder() / folder / _hash(key.encode()).hex()
    with suppress(OSError):
        stored = path.read_bytes()
        if _hash(stored[_HASH_SIZE:]) == stored[:_HASH_SIZE]:
            return stored[_HASH_SIZE:]
    content = make()
    with suppress(OSError), atomic_file(path) as staged:  # All works without a cache too.
        staged.write_bytes(_hash(content) + content)
    return content


def _hash(content: bytes) -> bytes:
    return blake3(content).digest(_HASH_SIZE)
