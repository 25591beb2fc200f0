"""Cases meet faults in traces/driver-bugs, and only that fault on that driver counts as known."""

import xml.etree.ElementTree as xml
from dataclasses import replace

import pytest

import tracetool
from support import ROOT, tracetool_json
from support import tracetool as run
from tracetool.devices.base import DeviceInfo, Execution
from tracetool.workflows.suite.case import prepare
from tracetool.workflows.suite.catalog import suite_entries
from tracetool.workflows.suite.known_faults import KNOWN_FAULTS, known_fault

BUGS = ROOT / "traces/driver-bugs"
NVIDIA = DeviceInfo("NVIDIA H100 80GB HBM3", "discrete", "NVIDIA", "580.178.04")
FINISHED, CRASHED = Execution("ok", "native"), Execution("crash", "native")


def stored(name):
    return tracetool.open_trace(BUGS / name).dispatches[0]


def case_dispatch(device, name):
    [entry] = suite_entries(device.info, names=[name])
    return prepare(entry.case).dispatch


def test_each_listed_fault_is_stored():
    assert {fault.trace for fault in KNOWN_FAULTS} <= {path.parent.name for path in BUGS.glob("*/trace.yaml")}


def test_the_decode_case_is_the_stored_one(reference):
    ours, theirs = case_dispatch(reference, "tensor-decode-f32.accumulator-16x16"), stored("nvidia-block-stride")
    assert (ours.kernel.specialization, ours.push_constants) == (theirs.kernel.specialization, theirs.push_constants)
    assert all((ours.array(binding) == theirs.array(binding)).all() for binding in (0, 1))


def test_the_workgroup_case_gives_its_size_as_the_stored_one_does(reference):
    for dispatch in case_dispatch(reference, "workgroup-size-built-in"), stored("nvidia-workgroup-size"):
        modes = dispatch.kernel.shader.module.entry_point("main").modes
        assert "LocalSizeId" not in modes and list(modes["LocalSize"][0]) == [1, 1, 1]
        assert dispatch.reflection.workgroup_size[0] >= 128
        assert {matrix.scope for matrix in dispatch.reflection.matrices} == {"workgroup"}


def test_the_negation_case_expects_what_the_stored_one_does(reference):
    for dispatch in case_dispatch(reference, "negate-clamp-s8"), stored("nvidia-negate"):
        assert set(dispatch.array(1)[dispatch.array(0) == -128]) == {3}


@pytest.mark.parametrize(
    ("case", "changes", "execution", "wrong_checks", "trace"),
    [
        ("workgroup-size-built-in.64x32x32", {}, CRASHED, [], "nvidia-workgroup-size"),
        ("workgroup-size-built-in.64x32x32", {}, FINISHED, [], None),
        ("workgroup-size-built-in.64x32x32", {}, FINISHED, ["multiply-add"], None),
        ("workgroup-size-built-in.64x32x32", {}, replace(CRASHED, status="timeout"), [], None),
        ("workgroup-size-built-in.64x32x32", {}, replace(CRASHED, failure_kind="device-lost"), [], None),
        ("workgroup-size-built-in.64x32x32", {}, replace(CRASHED, executed="lowered"), [], None),
        ("workgroup-size-built-in.64x32x32", {"driver_version": "590.44.01"}, CRASHED, [], None),
        ("workgroup-size-built-in.64x32x32", {"driver": "NVK", "driver_version": "Mesa 26.2.3"}, CRASHED, [], None),
        ("workgroup-multiply-add-f16-f16-f32.64x32x32", {}, CRASHED, [], None),
        ("negate-clamp-s8.A-32x32", {}, FINISHED, ["tile with the least integer"], "nvidia-negate"),
        ("negate-clamp-s8.A-32x32", {}, FINISHED, ["ordinary tile", "tile with the least integer"], None),
        ("negate-clamp-s8.A-32x32", {}, CRASHED, [], None),
        ("tensor-decode-f16.A-16x16", {}, FINISHED, ["decoded load"], "nvidia-block-stride"),
        ("tensor-decode-whole-blocks-f16.A-16x16", {}, FINISHED, ["decoded load"], None),
        ("flexible-reduce-f16.accumulator-16x16", {}, FINISHED, ["sums of rows", "sums of columns"], None),
    ],
)
def test_only_the_same_failure_on_the_same_driver_is_known(case, changes, execution, wrong_checks, trace):
    fault = known_fault(case, replace(NVIDIA, **changes), execution, wrong_checks)
    assert (fault and fault.trace) == trace


@pytest.mark.parametrize("version", ["26.1.6", "26.2.3"])
def test_a_known_fault_keeps_its_verdict_and_exit_status(version, tmp_path):
    status, document = tracetool_json(
        "suite", "--device", f"lavapipe@{version}", "--name", "*reduce-f32.*", cwd=tmp_path
    )
    assert (status, document["verdict"]) == (1, "mismatch")
    assert {case["name"]: (case["verdict"], case["known"]) for case in document["dispatches"]} == {
        "reduce-f32.accumulator-8x8": ("identical", False),
        "flexible-reduce-f32.accumulator-16x16": ("mismatch", True),
    }


def test_text_and_junit_point_at_the_trace(tmp_path):
    names = "--name", "*reduce-f32.*", "--name", "convert-scalars-bf16"
    done = run("suite", "--device", "lavapipe", *names, "--junit", "suite.xml", cwd=tmp_path)
    assert done.returncode == 1 and "1 of 1 failure known" in done.stdout
    report = xml.parse(tmp_path / "suite.xml").getroot()
    assert [report.get(count) for count in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    for text in done.stdout, report.find(".//failure").get("message"):
        assert "known fault of lavapipe" in text and "traces/driver-bugs/lavapipe-reduce" in text
