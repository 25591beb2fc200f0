"""Where a trace may be written. This imports little, so that `capture` can check before it starts an application."""

import os
from pathlib import Path

from tracetool.output import check_target

_OUR_FILES = ("trace.yaml", "blobs/*.zst", "shaders/" + "[0-9a-f]" * 16 + ".spv")


def check_trace_target(path: str | os.PathLike[str], force: bool) -> Path:
    """The folder or zip to write. As in reading, the path of a trace.yaml names its folder."""
    target = Path(path).parent if Path(path).name == "trace.yaml" else Path(path)
    check_target(target, force, _OUR_FILES)
    return target
