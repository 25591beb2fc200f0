"""Compile and run cases on every core. Nearly all of the suite's time is glslang's and the driver's compiler's."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.workflows.suite.case import Built, Case, build, shader_of

_CHUNK = 6
_MOST_JOBS = 8
_CASES_FOR_A_JOB = 24


def default_jobs(device: Device, cases: int) -> int:
    """A driver compiles one pipeline at a time, so each core needs a process of its own. The reference has none."""
    if device.info.kind == "reference":
        return 1
    return max(1, min(os.cpu_count() or 1, _MOST_JOBS, cases // _CASES_FOR_A_JOB))


@contextmanager
def compiling(cases: Sequence[Case]) -> Iterator[Callable[[Case], Built]]:
    """Gives `build` for these cases, while their shaders are compiled ahead of it."""
    compilers = ThreadPoolExecutor(os.cpu_count())
    try:
        shaders = {each: compilers.submit(shader_of, each) for each in dict.fromkeys(case.source for case in cases)}

        def build_when_ready(case: Case) -> Built:
            shaders[case.source].result()
            return build(case)

        yield build_when_ready
    finally:
        compilers.shutdown(cancel_futures=True)


def executions(devices: Sequence[Device], cases: Sequence[Case], run: RunOptions) -> Iterator[tuple[Built, Execution]]:
    """In order. The devices are one device, opened several times."""
    idle: SimpleQueue[Device] = SimpleQueue()
    for device in devices:
        idle.put(device)
    chunks = [cases[start : start + _CHUNK] for start in range(0, len(cases), _CHUNK)]

    with compiling(cases) as build_case:

        def run_chunk(chunk: Sequence[Case]) -> list[tuple[Built, Execution]]:
            built, device = list(map(build_case, chunk)), idle.get()
            try:
                return list(zip(built, device.run_all([each.dispatch for each in built], run), strict=True))
            finally:
                idle.put(device)

        if len(devices) == 1:
            yield from (pair for chunk in chunks for pair in run_chunk(chunk))
            return
        threads = ThreadPoolExecutor(len(devices))
        try:
            pairs = (pair for done in threads.map(run_chunk, chunks) for pair in done)
            if devices[0].info.kind == "cpu":
                yield from pairs
            else:
                yield from (_confirmed(devices[0], built, execution, run) for built, execution in list(pairs))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _confirmed(device: Device, built: Built, execution: Execution, run: RunOptions) -> tuple[Built, Execution]:
    """The reset of a GPU can take the work of other processes with it, so a case is blamed only if it fails alone."""
    if execution.status == "ok" and not execution.flaky_crash:
        return built, execution
    alone = device.run(built.dispatch, run)
    if alone.status == "ok" and execution.status != "unsupported":
        alone = replace(
            alone,
            flaky_crash=f"it failed beside other cases, but not alone ({execution.reason or execution.flaky_crash})",
        )
    return built, alone
