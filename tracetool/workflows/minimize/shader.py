"""Reducing the shader, with spirv-opt for the large steps and spirv-reduce for the rest."""

import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tracetool import toolchain
from tracetool.errors import TracetoolError
from tracetool.spirv.reflect import spec_constants
from tracetool.trace.model import Kernel, Shader
from tracetool.trace.values import constant_value
from tracetool.workflows.minimize.memories import drop_unused
from tracetool.workflows.minimize.search import OutOfTimeError, Search

_LAYOUT = "--scalar-block-layout"
_STRIP = ("--strip-debug", "--strip-nonsemantic")
_FREEZE = ("--freeze-spec-const", "--fold-spec-const-op-composite")
_SWEEP = (
    "--eliminate-dead-branches", "--merge-blocks", "--eliminate-dead-functions", "--eliminate-dead-code-aggressive",
    "--remove-unused-interface-variables", "--eliminate-dead-variables", "--eliminate-dead-const", "--compact-ids",
)  # fmt: skip
_SIMPLIFY = (
    "--merge-return", "--inline-entry-points-exhaustive", "--eliminate-local-multi-store", "--ccp",
    "--simplify-instructions", "--redundancy-elimination",
)  # fmt: skip

# spirv-reduce runs this for each candidate. It inherits our pipes, so one driver process judges all candidates.
_QUESTION = "candidate? "
_SCRIPT = f'echo "{_QUESTION}$1" >&2; read answer; exit "${{answer:-1}}"\n'


def reduce_shader(search: Search) -> None:
    frozen = (*_defaults(_kernel(search)), *_FREEZE)
    for passes in ((*frozen, *_SIMPLIFY, *_SWEEP), (*frozen, *_SWEEP), _SWEEP, ()):
        if _try_passes(search, *_STRIP, *passes):
            break
    _run_reducer(search)


def sweep_shader(search: Search) -> None:
    """Removes the dead code that an unfinished reduction leaves."""
    _try_passes(search, *_STRIP, *_SWEEP)


def _kernel(search: Search) -> Kernel:
    assert search.dispatch.kernel
    return search.dispatch.kernel


def _defaults(kernel: Kernel) -> list[str]:
    constants = spec_constants(kernel.shader.module)
    values = [f"{id}:{str(constant_value(bits, constants[id].type)).lower()}" for id, bits in kernel.specialization]
    return [f"--set-spec-const-default-value={' '.join(values)}"] * bool(values)


def _try_passes(search: Search, *passes: str) -> bool:
    code = _kernel(search).shader.code
    command = [str(toolchain.program("spirv-opt")), _LAYOUT, *passes, "-", "-o", "-"]
    try:
        done = subprocess.run(command, input=code, capture_output=True, timeout=max(search.remaining, 0), check=False)
    except subprocess.TimeoutExpired:
        raise OutOfTimeError from None
    return done.returncode == 0 and len(done.stdout) < len(code) and _try_code(search, done.stdout)


def _try_code(search: Search, code: bytes) -> bool:
    kernel, shader = _kernel(search), Shader(code)
    if shader == kernel.shader:
        return True
    try:
        constants = spec_constants(shader.module)
        specialization = tuple(each for each in kernel.specialization if each[0] in constants)
        candidate = replace(search.dispatch, kernel=replace(kernel, shader=shader, specialization=specialization))
        candidate = drop_unused(candidate)
    except TracetoolError:  # The step left a module without meaning, such as one with no workgroup size.
        return False
    return search.attempt(candidate)


def _run_reducer(search: Search) -> None:
    reducer = toolchain.program("spirv-reduce")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "ask.sh").write_text(_SCRIPT)
        (folder / "first.spv").write_bytes(_kernel(search).shader.code)
        command = [str(reducer), _LAYOUT, "--step-limit=1000000", "first.spv", "-o", "last.spv", "--", "sh", "ask.sh"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe) as process:
            watchdog = threading.Timer(max(search.remaining, 0), process.kill)
            watchdog.start()
            try:
                _answer(search, process, folder)
            finally:
                watchdog.cancel()
                process.kill()
    if search.remaining <= 0:
        raise OutOfTimeError


def _answer(search: Search, process: "subprocess.Popen[bytes]", folder: Path) -> None:
    assert process.stdin and process.stderr
    rejected: set[str] = set()
    for line in process.stderr:
        _, is_question, name = line.decode(errors="replace").strip().partition(_QUESTION)
        if not is_question:
            continue
        code = (folder / name).read_bytes()
        (folder / name).unlink()
        key = Shader(code).key
        if key in rejected or not _try_code(search, code):
            rejected.add(key)
        with suppress(BrokenPipeError):  # Ctrl-C, or the watchdog, has ended it.
            os.write(process.stdin.fileno(), b"1\n" if key in rejected else b"0\n")
