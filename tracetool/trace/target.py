"""Where a trace may be written. This imports little, so that `capture` can check before it starts an application."""

import os
from pathlib import Path

from tracetool.output import check_target

_OUR_FILES = ("trace.yaml", "blobs/*.zst", "shaders/" + "[0-9a-f]" * 16 + ".spv")


def check_trace_target(path: str | os.PathLike[str], force: bool) -> None:
    check_target(Path(path), force, _OUR_FILES)
