"""Bisections on real drivers."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from device_cases import scale, wild
from support import ROOT, gemm, glsl_kernel, tracetool, tracetool_json
from systems import children, linux_only
from tracetool import BisectOptions, CompareOptions, Trace, UnsupportedError, bisect, build_dispatch, open_trace
from tracetool.cli import cli
from tracetool.devices.drivers import named_driver
from tracetool.workflows.drivers import register

F32, MATRIX = ROOT / "traces/scale", ROOT / "traces/tile"
OLD, GOOD, BAD, FIXED, NEW = (f"lavapipe@{each}" for each in ("25.3.4", "25.3.5", "26.0.3", "26.1.6", "26.2.3"))


def answer(result):
    return result.change, result.last_before, result.first_after


def verdicts(result):
    return {step.device: step.verdict for step in result.steps}


def dispatch_of(path):
    return open_trace(path).dispatches[0]


def test_an_f32_trace_broke_in_26_0_3():
    status, report = tracetool_json("bisect", F32, "lavapipe@25.3.4..26.0.3")
    assert (status, report["change"], report["last_before"], report["first_after"]) == (0, "broke", GOOD, BAD)
    steps = [(step["device"], step["verdict"]) for step in report["steps"]]
    assert steps == [(OLD, "identical"), (BAD, "crash"), (GOOD, "identical")]
    assert all(step["device"].partition("@")[2] in step["driver"] for step in report["steps"])


def test_a_matrix_trace_was_fixed_in_26_1_6_and_25_x_is_stepped_over():
    result = bisect(open_trace(MATRIX), ["lavapipe@25.3.4..26.1.6"])
    assert answer(result) == ("fixed", BAD, FIXED) and result.stepped_over == ()
    assert verdicts(result) == {OLD: "unsupported", GOOD: "unsupported", BAD: "crash", FIXED: "identical"}


def test_a_version_that_cannot_run_the_trace_leaves_a_range():
    done = tracetool("bisect", MATRIX, BAD, GOOD, FIXED)
    assert done.returncode == 0
    assert f"fixed between {BAD} and {FIXED}" in done.stdout and f"a range: {GOOD} could not" in done.stdout


def test_ends_that_are_alike_prove_nothing_and_all_finds_both_changes():
    versions = ["lavapipe@25.3.5..26.1.6"]
    result = bisect(open_trace(F32), versions)
    assert (result.change, result.exit_code, list(verdicts(result))) == (None, 125, [GOOD, FIXED])
    result = bisect(open_trace(F32), versions, BisectOptions(every=True))
    assert [answer(change) for change in result.changes] == [("broke", GOOD, BAD), ("fixed", BAD, FIXED)]


def test_only_the_dispatch_that_changed_is_replayed_between_the_ends():
    trace = Trace((scale(), wild(crashes=True), dispatch_of(F32)))
    result = bisect(trace, [OLD, GOOD, BAD])
    assert answer(result) == ("broke", GOOD, BAD) and result.dispatches == (2,)
    assert [step.replayed for step in result.steps] == [3, 3, 1]
    assert result.notes == ("dispatch 1 failed too, but passed at neither end, and did not count",)


def test_a_kernel_that_always_crashes_is_tried_three_times():
    result = bisect(Trace((*[dispatch_of(F32)] * 200, scale())), [GOOD, BAD])
    assert answer(result) == ("broke", GOOD, BAD) and result.dispatches[:3] == (0, 1, 2)
    assert [(step.verdict, step.replayed) for step in result.steps] == [("identical", 201), ("crash", 4)]
    assert f"and 192 more did not run on {BAD}" in result.notes[0]


def test_nothing_is_lowered():
    result = bisect(Trace((gemm(16, 16, 16, tile=(16, 16, 16), lanes=32),)), [GOOD, NEW])
    assert set(verdicts(result).values()) == {"unsupported"} and result.exit_code == 125


def test_a_driver_that_does_not_start_is_stepped_over(faulty_driver, monkeypatch):
    monkeypatch.setenv("FAULT", "start")
    result = bisect(open_trace(F32), [GOOD, faulty_driver, BAD])
    assert answer(result) == ("broke", GOOD, BAD) and result.stepped_over == (faulty_driver,)


def test_a_crash_in_one_run_of_many_is_no_pass(faulty_driver, tmp_path):
    register("flaky", Path(faulty_driver), {"FAULT": "once", "MARKER": str(tmp_path / "crashed")})
    assert verdicts(bisect(open_trace(F32), [GOOD, "flaky"]))["flaky"] == "identical"
    assert verdicts(bisect(open_trace(F32), [GOOD, "flaky"], BisectOptions(repeat=2)))["flaky"] == "crash"


def test_exact_compares_versions_with_each_other_without_a_recording():
    source = """#version 450
        #extension GL_KHR_shader_subgroup_basic : require
        layout(binding = 0) buffer B { uint b; };
        void main() { b = gl_SubgroupSize; }"""
    trace = Trace((scale(), build_dispatch(glsl_kernel(source), (1, 1, 1), [np.zeros(1, "u4")])))
    register("narrow", named_driver(NEW).manifest, {"LP_NATIVE_VECTOR_WIDTH": "128"})
    result = bisect(trace, [GOOD, NEW, "narrow"], BisectOptions(comparison=CompareOptions(exact=True)))
    assert answer(result) == ("broke", NEW, "narrow") and result.dispatches == (1,)


def test_no_driver_is_accused_of_what_a_race_decides(lavapipe):
    """On lavapipe the race goes the same way in every run, and the width of a subgroup decides which way."""
    source = """#version 450
        layout(local_size_x = 16) in;
        layout(binding = 0) buffer B { uint b[]; };
        void main() { b[gl_LocalInvocationIndex + 1] = b[gl_LocalInvocationIndex] + 1; }"""
    trace = Trace((build_dispatch(glsl_kernel(source), (1, 1, 1), [np.zeros(17, "u4")]),))
    register("narrow", named_driver(NEW).manifest, {"LP_NATIVE_VECTOR_WIDTH": "128"})
    result = bisect(trace, [NEW, "narrow"], BisectOptions(comparison=CompareOptions(exact=True)))
    assert result.change is None and "(race)" in result.notes[0]

    [dispatch] = trace.dispatches
    recorded = dispatch.with_recording(lavapipe.run(dispatch).outputs, lavapipe.info.recorder("native"))
    result = bisect(Trace((recorded,)), [NEW, "narrow"])
    assert result.change is None and verdicts(result) == {NEW: "identical", "narrow": "inconclusive"}


@pytest.mark.parametrize("exact", [False, True])
def test_a_dispatch_is_given_what_an_earlier_one_wrote(shared_buffer, exact):
    options = BisectOptions(dispatches=(1,), comparison=CompareOptions(exact=exact))
    assert verdicts(bisect(open_trace(shared_buffer), [GOOD, NEW], options)) == {GOOD: "identical", NEW: "identical"}


def test_slower_times_each_version_and_steps_over_a_crash():
    result = bisect(open_trace(F32), [GOOD, BAD], BisectOptions(slower=0.2))
    assert verdicts(result) == {GOOD: "steady", BAD: "unsupported"} and result.change is None
    assert result.steps[0].seconds > 0 and "crash" in result.steps[1].reason


def test_a_state_file_names_each_driver_to_install(tmp_path):
    state = tmp_path / "state.json"

    def with_installed(version, *arguments):
        machine = {"VK_DRIVER_FILES": str(named_driver(version).manifest)}
        return tracetool_json("bisect", *arguments, "--state", state, env=machine)

    status, report = with_installed(BAD, F32, "25.3.4", "25.3.5", "25.3.6", "26.0.3")
    assert (status, report["change"], report["next"], len(report["steps"])) == (125, None, "25.3.4", 1)
    assert with_installed(NEW)[1]["steps"] == report["steps"]
    assert with_installed(OLD)[1]["next"] == "25.3.5"
    assert with_installed(GOOD)[1]["next"] == "25.3.6"
    status, report = with_installed(GOOD, "--skip", "25.3.6")
    assert (status, report["last_before"], report["first_after"]) == (0, "25.3.5", "26.0.3")
    assert report["stepped_over"] == ["25.3.6"]

    before = state.read_bytes()
    status, report = with_installed(GOOD, MATRIX, "25.3.4", "26.0.3")
    assert status == 2 and "another trace" in report["error"] and state.read_bytes() == before


@linux_only("the recipe is a shell script")
def test_git_bisect_run_follows_the_documented_recipe(tmp_path):
    """Each commit selects a real driver. `ninja` puts its manifest where Mesa's build does."""
    recipe = re.search(r"```sh\n(#!/bin/sh\n.*?)```", (ROOT / "docs/bisect.md").read_text(), re.S)[1]
    manifest = re.search(r"build/\S+\.json", recipe)[0]
    tools, checkout = tmp_path / "bin", tmp_path / "mesa"
    tools.mkdir()
    checkout.mkdir()
    scripts = {
        tmp_path / "step.sh": recipe.replace("bug.zip", "bug"),
        tools / "ninja": f"#!/bin/sh\nmkdir -p {Path(manifest).parent} && cp icd.json {manifest}\n",
        tools / "tracetool": f'#!/bin/sh\nexec "{sys.executable}" -m tracetool "$@"\n',
    }
    for path, text in scripts.items():
        path.write_text(text)
        path.chmod(0o755)
    shutil.copytree(F32, tmp_path / "bug")
    environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}", "GIT_CONFIG_GLOBAL": os.devnull}

    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True, check=True).stdout

    git("init")
    for number, commit in enumerate([OLD, "does not build", "does not start", OLD, GOOD, BAD, BAD]):
        icd = checkout / "icd.json"
        icd.unlink(missing_ok=True)
        if commit != "does not build":
            icd.write_text(named_driver(commit).manifest.read_text() if "@" in commit else json.dumps({}))
        git("add", "--all", "--", ":!build")
        git("commit", "--allow-empty", "-m", f"{number}: {commit}")
    git("bisect", "start", "HEAD", "HEAD~6")
    git("bisect", "run", "../step.sh")
    assert git("log", "-1", "--format=%s", "refs/bisect/bad").strip() == f"5: {BAD}"
    git("bisect", "reset")
    for commit in ("HEAD~5", "HEAD~4"):
        git("worktree", "add", "--detach", str(tmp_path / commit), commit)
        step = subprocess.run(["../step.sh"], cwd=tmp_path / commit, env=environment, capture_output=True)
        assert step.returncode == 125


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a trace and its versions"),
        ([GOOD], "two versions or more"),
        (["lavapipe@26.0.3..25.3.4"], "older version first"),
        (["lavapipe@30..31"], "no version lies in"),
        ([GOOD, "lavapipe@26", BAD], "give a whole version"),
        ([GOOD, "gone.json", BAD], "no such driver manifest"),
        (["lavapipe@25.0.0", BAD], "no lavapipe before 25.0.2"),
        (["550.54", "580.65"], "use --state"),
        ([GOOD, BAD, "--slower", "20"], "a percentage such as 20%"),
        ([GOOD, BAD, "--slower", "20%", "--exact"], "excludes --exact"),
        ([GOOD, BAD, "--skip", NEW], "is none of the versions"),
        ([GOOD, BAD, "--state", "notes.txt"], "is not the state of a bisection"),
    ],
)
def test_wrong_usage_is_explained(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    done = CliRunner().invoke(cli, ["bisect", str(F32), *arguments])
    assert done.exit_code == 2 and message in done.stderr
    assert Path("notes.txt").read_text() == "mine"


def test_a_trace_that_was_not_captured_runs_nowhere():
    with pytest.raises(UnsupportedError, match="can be run: it uses an image"):
        bisect(Trace((replace(scale(), unsupported="it uses an image"),)), [GOOD, BAD])


def test_a_driver_that_was_started_early_and_not_needed_is_ended():
    before = set(children(os.getpid()))
    result = bisect(open_trace(F32), [GOOD, BAD, FIXED], skip=[FIXED])
    assert answer(result) == ("broke", GOOD, BAD)
    assert set(children(os.getpid())) <= before
