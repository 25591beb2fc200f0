"""Replays and bisections on a local Dask cluster."""

import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import numpy as np
import pytest
from distributed import Client

from device_cases import CASES, large_input, memory, pick
from regressions.dask_cluster import Cluster, wait_for
from support import ROOT, tracetool, tracetool_json
from tracetool import RunOptions, Trace, write_trace
from tracetool.devices.drivers import named_driver
from tracetool.workflows.fleet import client as fleet_client
from tracetool.workflows.fleet.client import Fleet
from tracetool.workflows.regression.replays import ReplayJob, run_traces

GOOD, BAD = "lavapipe@25.3.5", "lavapipe@26.0.3"
F32 = ROOT / "traces/scale"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One worker is told what to offer. The other offers what its machine has."""
    named_driver(GOOD)
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        cluster.add_workers({"TRACETOOL_DEVICES": GOOD}, {"VK_DRIVER_FILES": str(named_driver(BAD).manifest)})
        yield cluster


def test_replay_gives_a_table_of_traces_by_devices(cluster, tmp_path):
    write_trace(Trace(tuple(case() for case in CASES.values())), tmp_path / "cases.zip")
    done = tracetool("replay", F32, "cases.zip", "--native", "--scheduler", cluster.address, cwd=tmp_path)
    heading, first, second = (line.split("  ") for line in done.stdout.splitlines()[-4:-1])
    heading, first, second = ([cell.strip() for cell in row if cell] for row in (heading, first, second))
    assert done.returncode == 1 and heading[1] == GOOD and heading[2].endswith(" 26.0.3")
    assert (first[1:], second) == (["identical", "crash"], ["cases.zip", "identical", "identical"])
    wait_for(lambda: not list(cluster.folder.rglob("tracetool-*")))


def test_bisect_takes_its_versions_from_the_workers(cluster):
    status, report = tracetool_json("bisect", F32, "lavapipe@25..26", "--scheduler", cluster.address)
    assert (status, report["change"], report["last_before"], report["first_after"]) == (0, "broke", GOOD, BAD)
    status, report = tracetool_json("bisect", F32, GOOD, "lavapipe", "--scheduler", cluster.address)
    assert status == 2 and "no worker offers lavapipe;" in report["error"]


def test_a_blob_travels_once_and_only_if_it_is_needed(cluster, tmp_path, monkeypatch):
    size = 12 << 20
    shared, unused = (memory(np.random.default_rng(seed).integers(0, 256, size, np.uint8)) for seed in (0, 1))
    paths = [tmp_path / f"{index}.zip" for index in range(3)]
    for index, path in enumerate(paths):
        write_trace(Trace((pick(shared, index), pick(unused, 0))), path)
    sent = []
    submit = Client.submit

    def counting(self, *task, **options):
        sent.extend(len(each) for each in task if isinstance(each, bytes))
        return submit(self, *task, **options)

    monkeypatch.setattr(Client, "submit", counting)
    with closing(Fleet(cluster.address, GOOD)) as fleet:
        runs = run_traces(paths, fleet.hosts, ReplayJob(dispatches=[0]))
    assert [run.result.verdict for run in runs] == ["identical"] * 3
    assert size < sum(sent) < 1.05 * size


def test_data_that_is_not_stored_travels_too(cluster):
    with closing(Fleet(cluster.address, GOOD)) as fleet:
        [host] = fleet.hosts
        assert host.call(ReplayJob(), Trace((large_input(),)), [0]).verdict == "identical"


def test_one_worker_takes_long_traces_and_shared_buffers_in_turn(cluster, shared_buffer, tmp_path):
    write_trace(Trace(tuple(case() for case in CASES.values()) * 60), tmp_path / "long.zip")
    with closing(Fleet(cluster.address, GOOD)) as fleet:
        runs = run_traces([shared_buffer, tmp_path / "long.zip"], fleet.hosts, ReplayJob(dispatches=[slice(1, 5)]))
    assert [run.result.verdict for run in runs] == ["identical"] * 2


def test_a_worker_that_dies_costs_no_result(cluster, faulty_driver, monkeypatch):
    """Of two workers with one driver, one hangs in its compiler, and is killed once it has been given a trace."""
    monkeypatch.setattr(fleet_client, "REPLACEMENT_WAIT", 1)
    healthy = {"TRACETOOL_DEVICES": faulty_driver}
    hanging, survivor = cluster.add_workers(healthy | {"FAULT": "compiler hang"}, healthy)

    def kill_in_mid_run():
        wait_for(lambda: len({blob.parent for blob in cluster.folder.rglob("*.pack")}) == 2)
        hanging.kill()

    killer = threading.Thread(target=kill_in_mid_run)
    wait_for(lambda: not list(cluster.folder.rglob("tracetool-*")))
    with closing(Fleet(cluster.address, "faulty")) as fleet:
        hosts = fleet.hosts
        killer.start()
        runs = run_traces([F32] * 3, hosts, ReplayJob(run=RunOptions(600)))
        killer.join()
        assert hanging.wait() != 0 and [run.result.verdict for run in runs] == ["identical"] * 3

        survivor.kill()
        [run] = run_traces([F32], hosts, ReplayJob())
        assert run.result.verdict == "inconclusive" and "has died" in run.result.dispatches[0].reason


def test_a_scheduler_that_dies_gives_no_verdict_against_a_driver(tmp_path):
    with ExitStack() as stack:
        own = Cluster(tmp_path, stack)
        own.add_workers({"TRACETOOL_DEVICES": GOOD})
        own.client.close()
        fleet = stack.enter_context(closing(Fleet(own.address)))

        def kill_scheduler():
            own.scheduler.kill()
            own.scheduler.wait()

        runs = run_traces([F32] * 3, fleet.hosts, ReplayJob(), progress=kill_scheduler)
    assert [run.result.verdict for run in runs] == ["identical", "inconclusive", "inconclusive"]


def test_a_wrong_address_is_explained(closed_port, monkeypatch):
    monkeypatch.setattr(fleet_client, "_CONNECT_TIMEOUT", 0.5)
    for address, message in (("", "takes an address"), (f"tcp://127.0.0.1:{closed_port}", "cannot reach")):
        with pytest.raises(fleet_client.TracetoolError, match=message):
            Fleet(address)


def test_without_the_option_dask_is_not_loaded_and_nothing_listens():
    script = f"""
import sys
from tracetool.cli import cli
sys.addaudithook(lambda event, _: event.startswith(("socket.bind", "socket.connect")) and print("socket"))
try:
    cli(["replay", {str(F32)!r}, {str(F32)!r}, "--jobs", "2", "--device", "lavapipe"])
finally:
    print("distributed" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.endswith("False\n") and "socket" not in output
