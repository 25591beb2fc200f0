"""How stored data is opened, so that a confined driver process can read the files that it is given and no others.

That process cannot open a trace. It asks its parent, which opens only what was shared when data was pickled.
"""

import os
from collections.abc import Callable

from tracetool import system

_shared: set[str] = set()
_opener: Callable[[str], int] = system.open_for_reading


def open_file(path: str, _flags: int = 0) -> int:
    """A descriptor for reading. It also serves as the `opener` of `open`."""
    return _opener(path)


def open_files_with(opener: Callable[[str], int]) -> None:
    global _opener
    _opener = opener


def share(path: str) -> None:
    """Lets driver processes read a file, or the files directly in a folder. `path` has no links in it."""
    _shared.add(path)


def is_shared(path: str) -> bool:
    return path in _shared or os.path.dirname(path) in _shared
