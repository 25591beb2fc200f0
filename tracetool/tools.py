"""Runs glslang and the SPIR-V tools. They parse a stranger's files, so on Linux the pinned builds run confined."""

import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tracetool import system, toolchain


def run_tool(
    name: str,
    arguments: Sequence[str],
    *,
    timeout: float,
    input: bytes = b"",
    folder: str | None = None,
    memory: int | None = None,
) -> "subprocess.CompletedProcess[bytes]":
    """Runs a tool as `subprocess.run` does. It starts in `folder`, and can read and write no other files.

    `memory` bounds what it can allocate.
    """
    program = toolchain.program(name)
    command = [str(program), *arguments]
    is_confined = toolchain.wants_confinement() and program.is_relative_to(toolchain.cache_folder())

    def start() -> system.Job:
        if is_confined:
            _confine_thread(program, folder)
        pipe = subprocess.PIPE
        environment: dict[str, str] | None = {} if is_confined else None
        return system.Job(
            command, allocation_limit=memory, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environment
        )

    # A process inherits the restrictions of the thread that starts it, and that thread ends here.
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(start).result()
    with job.process as process:
        try:
            output, errors = process.communicate(input, timeout)
        finally:
            job.kill()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _confine_thread(program: Path, folder: str | None) -> None:
    from tracetool.system import sandbox

    prefix = str(program.parents[1])
    rules = [sandbox.Rule(path, sandbox.READ) for path in (prefix, *sandbox.SYSTEM_LIBRARIES)]
    if folder:
        rules.append(sandbox.Rule(folder, sandbox.READ_WRITE))
    sandbox.drop_privileges()
    sandbox.restrict_files(rules)
    sandbox.restrict_system_calls()
