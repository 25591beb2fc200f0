import json
import os
import subprocess
from dataclasses import replace

import pytest

import tracetool
from device_cases import scale, wild
from support import gemm, tracetool_json
from support import tracetool as run
from systems import skip_unless_linux
from tracetool.workflows.bench.benchmark import bench
from tracetool.workflows.bench.flop_count import count_flops
from tracetool.workflows.bench.timing import Timing, TimingOptions
from tracetool.workflows.suite import FAMILIES
from validation import validation_environment, validation_messages

QUICK = TimingOptions(warmup=1, runs=3)


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    skip_unless_linux("the harness starts shell scripts")
    folder = tmp_path_factory.mktemp("harness") / "it's here"
    assert run("bench", "--describe", folder, "--device", "lavapipe").returncode == 0
    return folder


def start(program, **variables):
    """As a harness does: without arguments."""
    return subprocess.run([program], env=os.environ | variables, capture_output=True, text=True, timeout=120)


def test_statistics():
    timing = Timing.of([5, 1, 100, 2, 4])
    assert (timing, timing.spread) == (Timing(5, 4, 2, 5, 1, 100), 0.75)
    assert Timing.of([3]).spread == 0


def test_matrix_work_is_counted():
    assert count_flops(gemm(16, 24, 32), 8) == (2 * 16 * 24 * 32, False)
    assert count_flops(gemm(64, 128, 16, tile=(16, 8, 16), lanes=32), 8) == (2 * 64 * 128 * 16, True)
    assert count_flops(scale(), 8) is None


def test_each_dispatch_has_its_own_outcome(lavapipe):
    dispatches = gemm(), wild(crashes=True), scale(), replace(scale(), groups=(0, 1, 1))
    result = bench(tracetool.Trace(dispatches), lavapipe, timing=QUICK)
    product, crashed, plain, empty = result.dispatches
    assert [each.status for each in result.dispatches] == ["ok", "crash", "ok", "ok"] and result.exit_code == 1
    assert product.seconds.runs == 3 and product.flops == 2 * 16 * 24 * 32 / product.seconds.median
    assert 0 < product.seconds.slowest < product.stopped - product.started
    assert plain.seconds.median > 0 and (plain.flops, crashed.seconds, empty.seconds) == (None, None, None)


def test_timing_is_valid_vulkan(tile, tmp_path):
    done = run("bench", tile, "--device", "lavapipe", "--runs", 200, env=validation_environment(tmp_path))
    assert done.returncode == 0 and "FLOP/s" in done.stdout
    assert validation_messages(done.stdout + done.stderr) == []


def test_the_reference_is_not_timed(tile):
    status, document = tracetool_json("bench", tile, "--device", "reference")
    assert status == 125 and "no device timestamps" in document["error"]


def test_each_family_is_described(described):
    for family in FAMILIES:
        description = json.loads((described / f"tracetool_{family}.bench").read_text())
        assert os.access(described / description["name"], os.X_OK) and description["scenes"]
        assert description["capabilities"]["frameless"] == {"default": True, "modifiable": False}


@pytest.mark.parametrize("variable", ["BENCHMARKING_ENABLE_PATH", "BENCHMARKING_ENABLE_FILE"])
def test_an_enable_file_runs_its_scenes(described, tmp_path, variable):
    results = tmp_path / "results.json"
    results.write_text('{"std_version": 1, "enable_file": {}, "error": "of an earlier run"}')
    enable = {
        "target": "tracetool_arithmetic",
        "scenes": ["chain-s32"],
        "results": str(results),
        "settings": {"runs": 2},
    }
    (tmp_path / "enable.json").write_text(json.dumps(enable))
    variables = {variable: str(tmp_path / "enable.json"), "BENCHMARKING_ENABLE_JSON": "{"}
    done = start(described / "tracetool_arithmetic", **variables)
    assert done.returncode == 0 and "BENCHMARKING_ENABLE_JSON is ignored" in done.stderr
    document = json.loads(results.read_text())
    assert (document["std_version"], document["enable_file"], "error" in document) == (1, enable, False)
    [result] = document["results"]
    assert (result["scene"], result["validated"]) == ("chain-s32", True)
    assert result["duration"] == result["stop_time"] - result["start_time"]
    assert document["run_info"]["cases"][0]["seconds"]["runs"] == 2


@pytest.mark.parametrize(
    ("family", "scene", "device", "status", "error"),
    [
        ("vectors", "reduce-sum-f16", "lavapipe", 77, "lacks"),
        ("offsets", "nothing", "lavapipe", 2, "has no scene nothing"),
        ("arithmetic", "convert-s32", "lavapipe@26.0.3", 1, "convert-s32"),
    ],
)
def test_a_run_without_results_says_why(tmp_path, family, scene, device, status, error):
    enable = {"target": f"tracetool_{family}", "scenes": [scene], "results": "results.json"}
    done = run("bench", "--device", device, env={"BENCHMARKING_ENABLE_JSON": json.dumps(enable)}, cwd=tmp_path)
    document = json.loads((tmp_path / "results.json").read_text())
    assert done.returncode == status and error in document["error"] and "results" not in document


def test_an_enable_file_for_another_program_is_ignored(tmp_path):
    enable = {"BENCHMARKING_ENABLE_JSON": json.dumps({"target": "other", "results": "results.json", "scenes": 1})}
    done = run("bench", "--device", "lavapipe", "--name", "chain-s32", "--runs", 1, env=enable, cwd=tmp_path)
    assert done.returncode == 0 and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["{", "[]", "{}", '{"target": "tracetool_offsets", "settings": {"runs": 0}}'])
def test_a_bad_enable_file_is_named(text):
    done = run("bench", env={"BENCHMARKING_ENABLE_JSON": text})
    assert done.returncode == 2 and "BENCHMARKING_ENABLE_JSON is no enable file" in done.stderr


@pytest.mark.parametrize("name", ["enable.json", "notes.txt"])
def test_results_replace_neither_the_enable_file_nor_another_file(tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "enable.json").write_text(json.dumps({"target": "tracetool_offsets", "results": name}))
    before = (tmp_path / name).read_text()
    done = run("bench", env={"BENCHMARKING_ENABLE_PATH": "enable.json"}, cwd=tmp_path)
    assert done.returncode == 2 and "not replaced" in done.stderr and (tmp_path / name).read_text() == before
