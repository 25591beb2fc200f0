"""Asks Khronos's spirv-val whether a module is valid for Vulkan."""

import re
import subprocess
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from tracetool import toolchain
from tracetool.errors import TracetoolError
from tracetool.tools import run_tool

_LONGEST_MESSAGE = 500
# A trace does not say which features its application enabled, so whatever a feature can allow is allowed.
_OPTIONS = (
    *("--target-env", "vulkan1.4"),
    "--scalar-block-layout",
    "--workgroup-scalar-block-layout",
    "--uniform-buffer-standard-layout",
    "--allow-localsizeid",
    "--allow-offset-texture-operand",
    "--allow-vulkan-32-bit-bitwise",
)
# What a module that is merely newer than the validator draws.
_UNKNOWN = re.compile(r"Invalid (capability operand|opcode|extended instruction import)|unrecognized extension", re.I)


class Validation(NamedTuple):
    status: Literal["valid", "invalid", "unchecked"]
    message: str = ""
    """What is wrong, or why it could not be checked."""
    instruction: int | None = None
    """The index of the invalid one."""


@lru_cache(maxsize=256)
def validate(code: bytes) -> Validation:
    if reason := _why_missing():
        return Validation("unchecked", reason)
    try:
        done = run_tool("spirv-val", [*_OPTIONS, "-"], input=code, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Validation("unchecked", f"spirv-val did not run to its end ({type(error).__name__})")
    if done.returncode == 0:
        return Validation("valid")
    error_line = re.search(r"^error: (?:line (\d+): )?(.*)", done.stderr.decode(errors="replace"), re.M)
    if done.returncode != 1 or not error_line:
        return Validation("unchecked", f"spirv-val ended with status {done.returncode}")
    text = error_line[2][:_LONGEST_MESSAGE]
    if _UNKNOWN.search(text):
        return Validation("unchecked", f"it uses something that spirv-val does not know ({text})")
    # In a binary, spirv-val counts instructions as lines, from 1. It says 0 of the module as a whole.
    number = int(error_line[1] or 0)
    return Validation("invalid", text, number - 1 if number else None)


@cache
def _why_missing() -> str:
    """Why there is no spirv-val. Cached, so that a machine without a network fails to fetch it only once."""
    try:
        toolchain.program("spirv-val")
    except TracetoolError as error:
        return f"spirv-val is not installed: {error}"
    return ""
