import os
import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tracetool
from spirv_tools import run_tool
from support import tracetool as run
from support import tracetool_json
from tracetool.devices.base import Execution
from tracetool.trace.build import load_shader
from tracetool.trace.data import InMemory
from tracetool.trace.model import Recorder
from tracetool.workflows.suite import FAMILIES
from tracetool.workflows.suite.case import prepare, read_shader_file
from tracetool.workflows.suite.catalog import suite_entries
from tracetool.workflows.suite.conformance import judge_case, run_suite


def one_for_each_shader(entries):
    """For each file, the first and the last case: two sets of types and of constants."""
    by_file = {}
    for entry in entries:
        if entry.case:
            by_file.setdefault(entry.case.source.file, []).append(entry)
    return [entry for found in by_file.values() for entry in (found[0], found[-1])]


def failures(result):
    """For each case that did not pass, its verdict and the trace of the known fault that it met."""
    found = {}
    for case in result.dispatches:
        if case.verdict not in ("identical", "match") and not case.lacking:
            fault = re.search(r"traces/driver-bugs/([\w-]+)", case.known_fault)
            assert case.known == bool(fault)
            found[case.name] = case.verdict, fault[1] if fault else case.reason
    return found


def test_lavapipe_fails_exactly_the_cases_of_its_known_fault(lavapipe):
    result = run_suite(lavapipe)
    assert result.exit_code == 1
    assert failures(result) == {
        "uneven-barriers": ("mismatch", "lavapipe-barriers"),
        "flexible-reduce-f16.accumulator-16x16": ("mismatch", "lavapipe-reduce"),
        "flexible-reduce-f32.accumulator-16x16": ("mismatch", "lavapipe-reduce"),
    }
    ran = Counter(case.family for case in result.dispatches if not case.lacking)
    assert ran == {"arithmetic": 43, "offsets": 78, "slicing": 26}
    assert {case.family for case in result.dispatches if case.lacking} == set(FAMILIES)
    assert {case.executed for case in result.dispatches} == {"native"}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_passes_valid_shaders(reference, family):
    entries = one_for_each_shader(suite_entries(reference.info, [family]))
    result = run_suite(reference, entries)
    assert failures(result) == {} and not any(case.lacking for case in result.dispatches)
    for entry in entries:
        run_tool("spirv-val", prepare(entry.case).dispatch.kernel.shader.code, "--target-env", "vulkan1.3")


@pytest.mark.gpu
def test_a_gpu_fails_exactly_the_cases_of_its_known_faults(gpu, tmp_path):
    status, document = tracetool_json("suite", cwd=tmp_path)
    found = failures(SimpleNamespace(dispatches=[SimpleNamespace(**case) for case in document["dispatches"]]))
    if not (gpu.info.driver == "NVIDIA" and gpu.info.driver_version.startswith("580.")):
        assert (found, status) == ({}, 0)
        return
    # The shapes of workgroup scope are the device's own, so they are left out of the names.
    by_topic = Counter((name.partition(".")[0], *failure) for name, failure in found.items())
    assert by_topic == {
        ("tensor-decode-f16", "mismatch", "nvidia-block-stride"): 2,
        ("tensor-decode-f32", "mismatch", "nvidia-block-stride"): 2,
        ("negate-clamp-s8", "mismatch", "nvidia-negate"): 1,
        ("workgroup-size-built-in", "crash", "nvidia-workgroup-size"): 1,
    }, found
    assert status == 1


def test_the_upstream_matrices_are_covered(reference):
    names = [entry.name for entry in suite_entries(reference.info)]
    assert len(set(names)) == len(names)

    def count(pattern):
        return sum(bool(re.fullmatch(pattern, name)) for name in names)

    assert count(r"tiled-product-bf16-bf16-f32\.[1-8]x(16x32|16x16|8x16)") == 24
    assert count(r"tiled-product-s8-s8-s32\.[1-8]x(16x64|16x32|8x32)") == 24
    assert count(r"product-bf16-bf16-f32-(typed|bits|packed)\.8x8x16") == 3
    assert count(r"tensor-columns-(f32|f16|e5m2)\..*-width-(1|2|4|8|16)") == 15
    assert count(r"columns-(f32|f16|e5m2)-shared\.accumulator-32x(1|2|4|8|16)-row-major") == 15
    # Sizes × invocations × layouts. Layers and bias are checks within each case.
    assert count(r"network-f16-as-f16-.*(major|optimal)-\d+-invocations") == 4 * 2 * 4
    assert count(r"network-f16-as-e4m3-.*") == 4 * 2 * 2
    assert count(r"chain-(s32|u32|f16)\.accumulator-16x16") == 3


@pytest.mark.parametrize(
    ("name", "right", "wrong", "reason"),
    [
        ("elementwise-f32", "STORE(x - y,", "STORE(y - x,", "wrong: subtract"),
        ("elementwise-s8.A", "i < z.length();", "i < z.length() - 1;", "wrong: element access"),
        ("chain-u32", "first + first", "first * first", "wrong: add; multiply"),
        ("tile-f16-buffer.A-8x8-row", "stored, at,", "stored, at + 8,", "wrong: store to [0:8, 0:8], stride 16;"),
        (
            "tile-f32-shared.*-column-major",
            "staged, inWhole(i), window.stride",
            "staged, inWhole(i), 16",
            "wrong: load of",
        ),
        ("tiled-product-s8-s8", " + depth % PACKING]", "]", "wrong: multiply-add"),
    ],
)
def test_a_wrong_operation_is_caught_and_named(lavapipe, name, right, wrong, reason):
    [entry] = suite_entries(lavapipe.info, names=[name])
    source, prepared = entry.case.source, prepare(entry.case)

    def read(file):
        return read_shader_file(file).replace(right.encode(), wrong.encode())

    kernel = replace(prepared.dispatch.kernel, shader=load_shader(source.file, read, dict(source.defines)))
    judged = judge_case(prepared, lavapipe.run(replace(prepared.dispatch, kernel=kernel)))
    assert judged.verdict == "mismatch" and judged.reason.startswith(reason)


@pytest.mark.parametrize(
    ("device", "error", "verdict"),
    [
        ("AMD Radeon RX 7900 XTX", 2.0**-23, "match"),
        ("AMD Radeon RX 7900 XTX", 2.0**-4, "mismatch"),
        ("NVIDIA H100", 2.0**-23, "mismatch"),
        ("llvmpipe", 2.0**-23, "mismatch"),
    ],
)
def test_sums_must_be_exact_only_on_hardware_known_to_make_them_so(reference, device, error, verdict):
    [entry] = suite_entries(reference.info, names=["multiply-add-bf16-bf16-f32-specials.16x16x16"])
    prepared = prepare(entry.case)
    sums = prepared.dispatch.array(3).copy()
    sums[1::2] *= np.float32(1 + error)  # The rows of whole numbers.
    outputs = {3: InMemory(np.where(np.isfinite(sums), sums, np.float32(5)))}
    assert judge_case(prepared, Execution("ok", "native", outputs, recorder=Recorder(device))).verdict == verdict


def test_a_broken_driver_fails_and_its_cases_become_traces(lavapipe, tmp_path):
    (tmp_path / "suite-failures").mkdir()
    names = "--name", "elementwise-f32", "--name", "convert-s32.*"
    status, document = tracetool_json("suite", "--device", "lavapipe@26.0.3", *names, cwd=tmp_path)
    assert status == 1 and len(document["dispatches"]) == 2
    with tracetool.open_device("lavapipe@26.0.3") as broken:
        for case in document["dispatches"]:
            assert case["family"] == "arithmetic" and case["trace"].startswith(f"suite-failures-2{os.sep}")
            trace = tracetool.open_trace(tmp_path / case["trace"])
            assert tracetool.replay(trace, broken).exit_code == 1
            assert tracetool.replay(trace, lavapipe).exit_code == 0


def test_what_is_lacking_is_no_pass_and_is_lowered_on_request(tmp_path):
    arguments = "suite", "--device", "lavapipe", "--name", "convert-scalars-bf16"
    done = run(*arguments, cwd=tmp_path)
    assert done.returncode == 125 and "VK_KHR_shader_bfloat16" in done.stdout and "no case can run" in done.stdout
    status, document = tracetool_json(*arguments, "--lower", cwd=tmp_path)
    assert (status, [case["executed"] for case in document["dispatches"]]) == (0, ["lowered"])
    assert list(tmp_path.iterdir()) == []


def test_scalar_conversions_follow_the_devices_features(lavapipe):
    def runnable(*features):
        info = replace(lavapipe.info, properties=replace(lavapipe.info.properties, features=frozenset(features)))
        return [entry.name for entry in suite_entries(info, names=["convert-scalars"]) if entry.case]

    assert runnable() == []
    assert runnable("shaderBFloat16Type") == ["convert-scalars-bf16"]
    assert len(runnable("shaderFloat8")) == 4


def test_filters_that_find_nothing_are_refused(lavapipe):
    with pytest.raises(tracetool.TracetoolError, match="named like elementwize"):
        suite_entries(lavapipe.info, names=["chain", "elementwize"])
    with pytest.raises(tracetool.TracetoolError, match="no subgroups of 32 lanes"):
        suite_entries(lavapipe.info, subgroup_size=32)


def test_the_output_folder_loses_only_earlier_cases(tmp_path):
    folder = tmp_path / "cases"
    arguments = "suite", "--device", "lavapipe", "--all", "-o", folder
    assert run(*arguments, "--name", "chain-s32").returncode == 0
    assert "--force" in run(*arguments, "--name", "chain-u32").stderr
    assert run(*arguments, "--name", "chain-u32", "--force").returncode == 0
    assert [path.name for path in folder.iterdir()] == ["arithmetic.chain-u32.accumulator-8x8"]
    [case] = folder.iterdir()
    case.rename(folder / "capture")
    assert run(*arguments, "--name", "chain-u32", "--force").returncode == 2
    assert tracetool.open_trace(folder / "capture").dispatches


def test_force_replaces_no_file_of_the_users(tmp_path):
    arguments = "suite", "--device", "lavapipe", "--all", "--name", "chain-s32", "--force", "-o"
    assert run(*arguments, tmp_path / "cases").returncode == 0
    [case] = (tmp_path / "cases").iterdir()
    for output, file in (tmp_path / "notes",) * 2, (tmp_path / "cases", case / "blobs/notes"):
        file.write_text("mine")
        assert (run(*arguments, output).returncode, file.read_text()) == (2, "mine")
