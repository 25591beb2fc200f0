"""Works around a cost in CPython's stack of frames.

That stack grows by blocks of 16 KiB, and each is unmapped as soon as its first frame returns. A loop that happens to
call across such an edge maps and unmaps a block each time, which has nearly doubled the time of NumPy's import.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def in_one_block(function: Callable[[], T]) -> T:
    """Calls `function` with room for thousands of frames. Pages that stay unused cost nothing."""
    return function()


# A block is doubled until its first frame fits, so a frame of just over 512 KiB leaves nearly as much free.
in_one_block.__code__ = in_one_block.__code__.replace(co_stacksize=1 << 16)
