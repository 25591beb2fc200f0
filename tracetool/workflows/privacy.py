"""What is taken out of a trace's texts before they go into a public tracker."""

import getpass
import os
import re
import socket
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tracetool.spirv.module import Module
from tracetool.spirv.scrub import scrub, scrub_text
from tracetool.trace.model import Dispatch, Recorder, Shader

_SHORTEST_NAME = 3
_ASSIGNMENT = re.compile(r"""\b([A-Z][A-Z0-9_]+)=("[^"]*"|'[^']*'|\S+)""")


def public_text(text: str) -> str:
    """Without folders, environment variables, or the names of this machine and its user."""
    if not text:
        return text
    text = _ASSIGNMENT.sub(lambda found: "..." if found[1] in os.environ else found[0], scrub_text(text))
    return _own_names().sub("...", text)


def public_dispatch(dispatch: Dispatch) -> Dispatch:
    """The same work. Only texts differ, those in the shader's debug information among them."""
    kernel = dispatch.kernel
    return replace(
        dispatch,
        kernel=kernel and replace(kernel, shader=_public_shader(kernel.shader)),
        name=public_text(dispatch.name),
        recorder=dispatch.recorder and public_recorder(dispatch.recorder),
        unsupported=dispatch.unsupported and public_text(dispatch.unsupported),
        failure=dispatch.failure and public_text(dispatch.failure),
    )


def public_recorder(recorder: Recorder) -> Recorder:
    texts = (recorder.device, recorder.driver, recorder.driver_version, recorder.api_version)
    device, driver, driver_version, api_version = map(public_text, texts)
    return Recorder(device, driver, driver_version, api_version, recorder.executed)


@lru_cache(maxsize=256)
def _public_shader(shader: Shader) -> Shader:
    module = shader.module
    # These hold the compiler's arguments.
    kept = tuple(each for each in module.instructions if each.op != "OpModuleProcessed")
    return Shader(scrub(Module(module.header, kept), public_text).to_bytes())


@lru_cache(maxsize=1)
def _own_names() -> re.Pattern[str]:
    host = socket.gethostname()
    names = {host, host.partition(".")[0]}
    with suppress(KeyError, OSError, RuntimeError):  # A container's user may have no name and no home.
        names.add(getpass.getuser())
        names.add(Path.home().name)
    words = sorted((name for name in names if len(name) >= _SHORTEST_NAME), key=len, reverse=True)
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, words)) or '(?!)'})(?![^\W_])")
