"""Compile and run cases on every core. Nearly all of the suite's time is glslang's and the driver's compiler's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tracetool.devices.base import Device, Execution, RunOptions
from tracetool.workflows.pool import Pool, default_jobs
from tracetool.workflows.suite.case import PreparedCase, SuiteCase, prepare, shader_of

_BATCH = 6
_MOST_PROCESSES = 8
_CASES_PER_PROCESS = 24

CaseRun = tuple[PreparedCase, Execution]


def driver_processes(device: Device, cases: int) -> int:
    """A driver compiles one pipeline at a time, so each core needs a process of its own. The reference has none."""
    if device.info.kind == "reference":
        return 1
    return min(default_jobs(cases, tasks_per_job=_CASES_PER_PROCESS), _MOST_PROCESSES)


@contextmanager
def compiling(cases: Sequence[SuiteCase]) -> Iterator[Callable[[SuiteCase], PreparedCase]]:
    """Gives `prepare` for these cases in their order, while their shaders are compiled ahead of it."""
    sources = dict.fromkeys(case.source for case in cases)
    with Pool.of_threads(default_jobs(len(sources))) as compilers:
        shaders = compilers.map(shader_of, list(sources), ahead=len(sources))

        def prepare_when_compiled(case: SuiteCase) -> PreparedCase:
            if case.source in sources:
                del sources[case.source]
                next(shaders)
            return prepare(case)

        yield prepare_when_compiled


def run_cases(devices: Sequence[Device], cases: Sequence[SuiteCase], run: RunOptions) -> Iterator[CaseRun]:
    """Runs the cases in order. The devices are one device, opened several times."""

    def run_batch(batch: list[PreparedCase], device: Device) -> list[CaseRun]:
        return list(zip(batch, device.run_all([each.dispatch for each in batch], run), strict=True))

    with compiling(cases) as prepare_case, Pool.of_devices(devices) as pool:
        batches = (list(map(prepare_case, cases[start : start + _BATCH])) for start in range(0, len(cases), _BATCH))
        runs = (each for done in pool.map(run_batch, batches) for each in done)
        if len(devices) == 1 or devices[0].info.kind == "cpu":
            yield from runs
        else:
            yield from ((case, _rerun_alone(devices[0], case, execution, run)) for case, execution in list(runs))


def _rerun_alone(device: Device, case: PreparedCase, shared: Execution, run: RunOptions) -> Execution:
    """The reset of a GPU can take the work of other processes with it, so a case is blamed only if it fails alone."""
    if shared.status == "ok" and not shared.flaky_crash:
        return shared
    alone = device.run(case.dispatch, run)
    if alone.status != "ok" or shared.status == "unsupported":
        return alone
    cause = shared.reason or shared.flaky_crash
    return replace(alone, flaky_crash=f"it failed beside other cases, but not alone ({cause})")
