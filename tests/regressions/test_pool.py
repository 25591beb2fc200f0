"""The pool's one rule, on every kind of worker."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from itertools import count

import pytest

from device_cases import scale
from regressions.dask_cluster import Cluster, wait_for
from regressions.pool_tasks import die_while_there_are_tokens, square, wait_for_or_touch
from support import ROOT
from systems import children, is_running, linux_only, press_ctrl_c, start_as_job
from tracetool import Trace, TraceError, UnsupportedError, open_device, write_trace
from tracetool.workflows.fleet import client as fleet_client
from tracetool.workflows.pool import ATTEMPTS, Pool, default_jobs
from tracetool.workflows.workers import Worker

IMPORTABLE = {"PYTHONPATH": str(ROOT / "tests")}
DASK_WORKER = IMPORTABLE | {"TRACETOOL_DEVICES": "reference"}


class OnFleet(Worker):
    def run(self, function, item):
        [host] = self._resources
        return host.call(partial(function, item), Trace(()), [])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def pool(request):
    """Two workers of one kind, or this thread alone."""
    with ExitStack() as stack:
        if request.param == "devices":
            made = Pool.of_devices([stack.enter_context(open_device("lavapipe")) for _ in range(2)])
        elif request.param == "dask":
            cluster = request.getfixturevalue("cluster")
            cluster.add_workers(*[DASK_WORKER] * (2 - len(cluster.client.nthreads())))
            fleet = stack.enter_context(closing(fleet_client.Fleet(cluster.address)))
            made = Pool([OnFleet(host) for host in fleet.hosts])
        elif request.param == "processes":
            made = Pool.of_processes(2)
        else:
            made = Pool.of_threads(2 if request.param == "threads" else 1)
        yield stack.enter_context(made)


def kinds(*names):
    return pytest.mark.parametrize("pool", names, indirect=True)


SEVERAL = ("threads", "processes", "devices", "dask")


@kinds("inline", *SEVERAL)
def test_results_errors_and_progress_come_in_order_from_lazy_input(pool):
    steps = []
    assert list(pool.map(square, range(12), progress=lambda: steps.append(1))) == [n * n for n in range(12)]
    assert len(steps) == 12

    def damaged():
        yield from (1, 2)
        raise TraceError("damaged")

    for items, message in (([1, 2, -3, -4], "-3 is negative"), (damaged(), "damaged")):
        results = pool.map(square, items)
        assert [next(results), next(results)] == [1, 4]
        with pytest.raises(TraceError, match=message):
            next(results)

    endless = count()
    assert next(pool.map(square, endless, ahead=3)) == 0 and next(endless) <= 3 * 2


@kinds(*SEVERAL)
def test_a_task_that_ends_late_keeps_its_place_and_holds_up_no_other(pool, tmp_path):
    tasks = [("wait", tmp_path / "last"), *[("touch", tmp_path / "other")] * 12, ("touch", tmp_path / "last")]
    assert list(pool.map(wait_for_or_touch, tasks, ahead=len(tasks))) == [action for action, _ in tasks]


def tokens(folder, number):
    for name in range(number):
        (folder / str(name)).touch()
    return folder


@kinds("processes", "dask")
def test_a_task_outlives_its_worker(pool, tmp_path):
    assert list(pool.map(die_while_there_are_tokens, [tokens(tmp_path, 1)])) == ["done"]
    assert not list(tmp_path.iterdir())


@kinds("processes", "dask")
def test_a_task_that_kills_every_worker_is_lost(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_client, "REPLACEMENT_WAIT", 0.1)
    items = [tokens(tmp_path, 10)]
    [(item, reason)] = pool.map(die_while_there_are_tokens, items, lost=lambda *lost: lost)
    assert item == tmp_path and "died" in reason and len(list(tmp_path.iterdir())) >= 10 - ATTEMPTS
    with pytest.raises(UnsupportedError, match="died"):
        list(pool.map(die_while_there_are_tokens, items))


HANGING = """
import sys
from regressions.pool_tasks import note_pid_and_hang
from tracetool.workflows.pool import Pool
try:
    with Pool.of_processes(2) as pool:
        list(pool.map(note_pid_and_hang, [sys.argv[1]] * 9))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("end", [press_ctrl_c, subprocess.Popen.kill])
def test_no_process_outlives_its_parent(end, tmp_path):
    command = [sys.executable, "-c", HANGING, tmp_path]
    parent = start_as_job(command, env=os.environ | IMPORTABLE, stderr=subprocess.PIPE)
    wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
    end(parent)
    assert parent.communicate()[1] == b""
    wait_for(lambda: not any(is_running(each.name) for each in tmp_path.iterdir()))


def test_an_early_stop_ends_the_processes_at_work(tmp_path):
    before = children(os.getpid())
    with Pool.of_processes(2) as pool:
        next(pool.map(wait_for_or_touch, [("touch", tmp_path / "a"), *[("wait", tmp_path / "never")] * 5]))
        started = children(os.getpid()) - before
    assert started and not any(map(is_running, started))


def test_ctrl_c_ends_the_drivers_of_a_replay_without_a_verdict(tmp_path, faulty_driver):
    write_trace(Trace((scale(),)), tmp_path / "a.zip")
    command = [sys.executable, "-m", "tracetool", "replay", *["a.zip"] * 4, "-j", "2", "--device", faulty_driver]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    parent = start_as_job(command, cwd=tmp_path, env=os.environ | {"FAULT": "compiler hang"}, **options)
    drivers = wait_for(lambda: len(found := children(parent.pid)) == 2 and found)
    press_ctrl_c(parent)
    output, errors = parent.communicate()
    assert parent.returncode and output == "" and "Traceback" not in errors
    wait_for(lambda: not any(map(is_running, drivers)))


@linux_only("control groups")
def test_the_default_jobs_fit_a_container(tmp_path, monkeypatch):
    monkeypatch.setattr("tracetool.system.posix._CGROUP", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    small = partial(default_jobs, memory_per_job=1 << 20)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert [small(100), small(100, tasks_per_job=30), small(0)] == [16, 3, 1]
    (tmp_path / "cpu.max").write_text("550000 100000\n")
    assert small(100) == 6
    (tmp_path / "memory.max").write_text(f"{8 << 20}\n")
    assert small(100) == 4
