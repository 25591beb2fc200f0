"""Tasks for the pool's tests, in a module that other processes can import. Each ignores what its worker holds."""

import os
import time
from pathlib import Path

from systems import kill
from tracetool.errors import TraceError


def square(number, *_):
    if number < 0:
        raise TraceError(f"{number} is negative")
    return number * number


def wait_for_or_touch(task, *_):
    action, path = task
    while action == "wait" and not Path(path).exists():
        time.sleep(0.01)
    Path(path).touch()
    return action


def die_while_there_are_tokens(folder, *_):
    for token in Path(folder).iterdir():
        token.unlink()
        kill(os.getpid())
    return "done"


def note_pid_and_hang(folder, *_):
    Path(folder, str(os.getpid())).touch()
    time.sleep(3600)
