"""Many traces, known failures, JUnit XML and the pytest plug-in."""

import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as xml
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from device_cases import memory, scale, wild, words
from support import ROOT, tracetool, tracetool_json
from tracetool import Trace, TracetoolError, write_trace
from tracetool.trace.discovery import find_traces
from tracetool.workflows.regression.assessment import assess
from tracetool.workflows.regression.known import KnownFailures
from tracetool.workflows.regression.replays import ReplayJob, run_trace
from tracetool.workflows.workers import LocalHost

LAVAPIPE = ("--device", "lavapipe")
NASTY = "</failure><x a='\"&amp; ]]> \x00\x1b[31m\ufffe"


def wrong(name=""):
    right = scale()
    return replace(right, name=name, memories=(right.memories[0], memory(words(*[0] * 16), words(*[1] * 16))))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("ci") / "traces"
    write_trace(Trace((scale(),)), root / "good")
    write_trace(Trace((scale(), wrong(NASTY))), root / "deep/mixed.zip")
    write_trace(Trace((replace(scale(), unsupported="it uses an image"),)), root / "image.zip")
    write_trace(Trace((wild(crashes=True),)), root / ".hidden/crash.zip")
    with zipfile.ZipFile(root / "logs.zip", "w") as archive:
        archive.writestr("log.txt", "no trace")
    with suppress(OSError):  # Windows may refuse a link.
        (root / "deep/loop").symlink_to(root)
    return root


def test_a_folder_stands_for_the_traces_below_it(folder, tmp_path):
    assert find_traces([folder]) == [folder / "deep/mixed.zip", folder / "good", folder / "image.zip"]
    with pytest.raises(TracetoolError, match="no trace below it"):
        find_traces([tmp_path])


def test_jobs_change_nothing_and_junit_holds_text_as_text(folder, tmp_path):
    arguments = ("replay", folder, folder / ".hidden/crash.zip", *LAVAPIPE)
    status, report = tracetool_json(*arguments, "--jobs", "3", "--junit", tmp_path / "out/report.xml")
    assert (status, report) == tracetool_json(*arguments)
    assert [each["verdict"] for each in report["traces"]] == ["mismatch", "identical", "unsupported", "crash"]
    root = xml.parse(tmp_path / "out/report.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "2", "0", "1"]
    case = root.find("testsuite/testcase[2]")
    assert case.get("name") == "dispatch 1 (</failure><x a='\"&amp; ]]> \\x00\\x1b[31m\\ufffe)"
    assert case.find("failure").get("type") == "mismatch" and "16 of 16 elements wrong" in case.find("failure").text


def test_an_unreadable_trace_is_an_error_and_the_others_still_run(folder, tmp_path):
    (tmp_path / "cut.zip").write_bytes((folder / "image.zip").read_bytes()[:100])
    status, report = tracetool_json("replay", tmp_path, folder / "good", *LAVAPIPE, "--junit", tmp_path / "r.xml")
    assert (status, report["verdict"], report["dispatches"][0]["verdict"]) == (2, "inconclusive", "identical")
    assert "cut.zip" in xml.parse(tmp_path / "r.xml").find("testsuite/testcase/error").get("message")


def test_a_report_replaces_no_trace_and_no_report_of_another_program(folder, tmp_path):
    (tmp_path / "pytest.xml").write_text('<testsuites name="pytest tests"><testsuite name="pytest"/></testsuites>')
    for path in (folder / "image.zip", folder / "good/trace.yaml", tmp_path / "pytest.xml"):
        before = path.read_bytes()
        done = tracetool("replay", "--junit", path, folder / "good", *LAVAPIPE)
        assert done.returncode == 2 and path.read_bytes() == before


def test_the_suggested_lines_make_the_run_pass(folder, tmp_path):
    known = tmp_path / "fails.txt"
    known.touch()
    arguments = ("replay", "traces", *LAVAPIPE, "--known-failures", known, "--junit", tmp_path / "r.xml")
    done = tracetool(*arguments, cwd=folder.parent)
    lines = re.findall(r"^  (\S+:\d+,\w+)$", done.stdout, re.M)
    assert done.returncode == 1 and lines == ["traces/deep/mixed.zip:1,mismatch", "traces/image.zip:0,unsupported"]
    known.write_text("\n".join(lines))
    done = tracetool(*arguments, cwd=folder.parent)
    assert done.returncode == 0 and "mismatch (known)" in done.stdout
    assert xml.parse(tmp_path / "r.xml").getroot().get("failures") == "0"


@pytest.mark.parametrize(
    ("trace", "text", "statuses", "code"),
    [
        ("deep/mixed.zip", "mixed.zip,Fail  # a comment", "pass known", 0),
        ("deep/mixed.zip", "mixed.zip:1,crash", "pass failure", 1),
        ("deep/mixed.zip", "mixed.zip:0,fail\nmixed.zip:1,fail", "unexpected-pass known", 1),
        ("deep/mixed.zip", "other/mixed.zip,fail\nixed.zip,fail", "pass failure", 1),
        ("deep/mixed.zip", "mixed.zip,flaky", "pass known", 0),
        ("deep/mixed.zip", "[lavapipe@26.2.3]\nmixed.zip,fail", "pass known", 0),
        ("deep/mixed.zip", "[lavapipe@26.1..]\nmixed.zip,fail", "pass known", 0),
        ("deep/mixed.zip", "[LLVMpipe]\nmixed.zip,fail", "pass known", 0),
        ("deep/mixed.zip", "[lavapipe@26.0.3]\nmixed.zip,fail\n[nvidia]\nmixed.zip,fail", "pass failure", 1),
        ("good", "good,fail", "unexpected-pass", 1),
        ("good/trace.yaml", "good/,fail", "unexpected-pass", 1),
        ("good", "good,flaky", "pass", 0),
        ("image.zip", "image.zip,fail", "undecided", 125),
        ("image.zip", "image.zip,unsupported", "known", 0),
    ],
)
def test_only_new_failures_and_unexpected_passes_fail(trace, text, statuses, code, folder, lavapipe, tmp_path):
    (tmp_path / "fails.txt").write_text(text)
    run = run_trace(folder / trace, LocalHost("lavapipe", lavapipe), ReplayJob())
    assessment = assess(run, KnownFailures(tmp_path / "fails.txt"))
    assert ([each.status for each in assessment.dispatches], assessment.exit_code) == (statuses.split(), code)


@pytest.mark.parametrize(("line", "message"), [("a.zip", "write `TRACE,VERDICT`"), ("a.zip,oops", "oops is none of")])
def test_a_wrong_line_is_named(line, message, tmp_path):
    (tmp_path / "fails.txt").write_text(f"# fine\n{line}")
    with pytest.raises(TracetoolError, match=f"fails.txt:2: {message}"):
        KnownFailures(tmp_path / "fails.txt")


def run_pytest(folder, *arguments):
    editable_install = "-Wignore:Module already imported so cannot be rewritten; _editable_skbc"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-q", editable_install, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_plug_in_collects_traces(folder, tmp_path):
    traces = ("good", "deep/mixed.zip", "image.zip", "--tracetool", "--tracetool-device=lavapipe")
    done = run_pytest(folder, *traces)
    assert "1 failed, 1 passed, 1 skipped" in done.stdout and "16 of 16 elements wrong" in done.stdout
    (tmp_path / "fails.txt").write_text("mixed.zip:1,mismatch\ngood,crash")
    done = run_pytest(folder, *traces, f"--tracetool-known-failures={tmp_path / 'fails.txt'}")
    assert "1 failed, 1 skipped, 1 xfailed" in done.stdout and "unexpected pass" in done.stdout


def test_the_plug_in_does_nothing_unless_it_is_asked_to(tile):
    loaded = "sorted(name for name in sys.modules if name.startswith('tracetool'))"
    Path(tile.parent, "test_mine.py").write_text(
        f"import sys\ndef test_mine(): assert {loaded} == ['tracetool', 'tracetool.pytest_plugin']"
    )
    assert re.search(r"^1 passed in", run_pytest(tile.parent).stdout, re.M)


def test_the_documented_jobs_run(folder, tmp_path):
    github, gitlab = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S))
    lines = [step.get("run", "") for step in github["jobs"]["traces"]["steps"]] + gitlab["traces"]["script"]
    commands = {line for line in lines if line.startswith("tracetool ")}
    shutil.copytree(folder, tmp_path / "traces", symlinks=True)
    (tmp_path / "known-failures.txt").write_text("mixed.zip,mismatch\nimage.zip,unsupported")
    assert commands
    for command in commands:
        assert tracetool(*command.split()[1:], cwd=tmp_path).returncode == 0
    assert (tmp_path / gitlab["traces"]["artifacts"]["reports"]["junit"]).exists()
