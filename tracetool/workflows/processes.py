"""Work that needs the interpreter, spread over processes."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from tracetool.errors import UnsupportedError

T = TypeVar("T")

_AHEAD = 4
"""Calls for each process that may wait, so that one slow call does not leave the others idle."""


def map_in_processes(function: Callable[..., T], calls: Iterable[tuple[Any, ...]], jobs: int) -> Iterator[T]:
    """The results in order. With one job, this process does the work."""
    if jobs <= 1:
        yield from (function(*arguments) for arguments in calls)
        return
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    waiting: deque[Future[T]] = deque()
    with ProcessPoolExecutor(jobs, context, _start_worker, (lifeline,)) as pool, lifeline:
        try:
            for arguments in calls:
                waiting.append(pool.submit(function, *arguments))
                while waiting and (waiting[0].done() or len(waiting) > _AHEAD * jobs):
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
            pool.shutdown()
        except BrokenProcessPool:
            raise UnsupportedError("a process was killed, perhaps for want of memory; try fewer --jobs") from None
        finally:
            held.close()


def _start_worker(lifeline: Connection) -> None:
    """A worker ends at once when its parent gives up or dies, and leaves Ctrl-C to it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
