"""`invalid-spirv`: what spirv-val says of a module."""

import re
import subprocess
from functools import cache, lru_cache
from pathlib import Path

from tracetool import toolchain
from tracetool.checks.locations import location_at
from tracetool.errors import TracetoolError
from tracetool.trace.model import Shader
from tracetool.verdict.findings import Finding

_LEAST_SECONDS = 5
_LONGEST_MESSAGE = 500
# A trace does not say which features its application enabled, so whatever a feature can allow is allowed.
_OPTIONS = (
    "--target-env=vulkan1.4",
    "--scalar-block-layout",
    "--workgroup-scalar-block-layout",
    "--uniform-buffer-standard-layout",
    "--allow-localsizeid",
    "--allow-offset-texture-operand",
    "--allow-vulkan-32-bit-bitwise",
)
# What a module that is merely newer than the validator draws.
_UNKNOWN = re.compile(r"Invalid (capability operand|opcode|extended instruction import)|unrecognized extension", re.I)


def validate(shader: Shader, timeout: float) -> Finding | str | None:
    """A finding, or why the module could not be validated, or None if it is valid."""
    return _validate(shader, max(timeout, _LEAST_SECONDS))


@lru_cache(maxsize=256)
def _validate(shader: Shader, seconds: float) -> Finding | str | None:
    program = _validator()
    if isinstance(program, str):
        return program
    arguments = [str(program), *(part for option in _OPTIONS for part in option.split("=")), "-"]
    try:
        done = subprocess.run(arguments, input=shader.code, capture_output=True, timeout=seconds, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"validity of the SPIR-V: spirv-val did not run to its end ({type(error).__name__})"
    if done.returncode == 0:
        return None
    error_line = re.search(r"^error: (?:line (\d+): )?(.*)", done.stderr.decode(errors="replace"), re.M)
    if done.returncode != 1 or not error_line:
        return f"validity of the SPIR-V: spirv-val ended with status {done.returncode}"
    text = error_line[2][:_LONGEST_MESSAGE]
    if _UNKNOWN.search(text):
        return f"validity of the SPIR-V: it uses something that spirv-val does not know ({text})"
    # In a binary, spirv-val counts instructions as lines, from 1. It says 0 of the module as a whole.
    number = int(error_line[1] or 0)
    location = location_at(shader.module, number - 1) if 0 < number <= len(shader.module.instructions) else None
    return Finding("invalid-spirv", f"spirv-val: {text}", location)


@cache
def _validator() -> Path | str:
    """Remembered, so that a machine without a network fails to fetch it only once."""
    try:
        return toolchain.program("spirv-val")
    except TracetoolError as error:
        return f"validity of the SPIR-V: spirv-val is not installed: {error}"
