"""A shader as the text of spirv-dis."""

import os
import re
import subprocess

from tracetool.errors import SpirvError
from tracetool.tools import run_tool

_SECONDS = 120
# A string may have line breaks in it.
_INSTRUCTION = re.compile(r'(?:[^"\n]+|"(?:[^"\\]+|\\.)*+")++', re.S)


def disassemble(code: bytes, *options: str) -> str:
    try:
        done = run_tool("spirv-dis", ["--no-color", *options, "-o", "-", "-"], input=code, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise SpirvError(f"spirv-dis did not read the shader in {_SECONDS} s") from None
    if done.returncode:
        raise SpirvError(f"spirv-dis cannot read the shader: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace").replace(os.linesep, "\n")


def instruction_texts(code: bytes) -> list[str]:
    """One for each of `Module.instructions`, with ids as numbers, which is how findings name them."""
    return _INSTRUCTION.findall(disassemble(code, "--raw-id", "--no-header"))
