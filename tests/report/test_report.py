import getpass
import socket

import numpy as np
import pytest
from markdown_it import MarkdownIt

import device_cases
from report.browser import Browser
from report.cases import Miscompiling, private_values, reads_too_far, uses_maximum, with_wrong_tile
from support import ROOT, gemm, tracetool, tracetool_json
from tracetool.cli.heatmap import print_heat_map
from tracetool.trace.model import Recorder, Trace
from tracetool.verdict.grid import Grid
from tracetool.verdict.sketch import sketch_of
from tracetool.workflows import privacy
from tracetool.workflows.minimize import MinimizeOptions
from tracetool.workflows.report import report, summary

HOSTILE = "</script><img src=x onerror=alert(1)>\"'`` | [a](b) **c** @you #1 \x1b[31m\u202e\n# {{7*7}}"
SHOWN = "</script><img src=x onerror=alert(1)>\"'`` | [a](b) **c** @you #1 \\x1b[31m\\u202e\\n# {{7*7}}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def wrong_tile(tmp_path_factory):
    """The dispatch, and the folder of its report."""
    folder, dispatch = tmp_path_factory.mktemp("tile") / "report", with_wrong_tile(2048, (1000, 520), k=8)
    report(Trace((gemm(), dispatch)), folder, options=MinimizeOptions(budget=600))
    return dispatch, folder


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    dispatch = with_wrong_tile(recorder=Recorder(HOSTILE))
    folder = tmp_path_factory.mktemp("hostile") / "report"
    report(Trace((dispatch,), HOSTILE, (HOSTILE,)), folder)
    return folder


def test_one_wrong_tile_in_a_large_output_is_named(wrong_tile, lavapipe):
    dispatch, folder = wrong_tile
    text = (folder / "report.md").read_text("utf-8")
    got = dispatch.array(2)[1000, 520]
    assert "one 8×8 tile, at rows 1000-1007, columns 520-527" in text
    assert f"| row 1000, column 520 | {got - 100:g} | {got:g} |" in text
    assert all(part in text for part in ("**Blame:** driver", "Some GPU", "8×8×8 f16", "Original data is left"))
    assert sorted(file.name for file in folder.glob("[!.]*")) == ["report.html", "report.md", "trace.zip"]
    assert (folder / "trace.zip").stat().st_size < 20_000 and (folder / "report.html").stat().st_size < 1_500_000

    command = text.split("```sh\n")[1].splitlines()[0].split()
    done = tracetool(*command[1:], cwd=folder)
    assert (command[0], done.returncode, "64 of" in done.stdout) == ("tracetool", 1, True)


@pytest.mark.browser
def test_one_wrong_tile_in_a_large_output_is_visible(wrong_tile, browser):
    dispatch, folder = wrong_tile
    browser.open(folder / "report.html")
    errors = "document.querySelectorAll('[data-panel=error] canvas')"

    def lightness(figure, across, down):
        canvas = f"{errors}[{figure}]"
        place = f"{canvas}.width * {across}, {canvas}.height * {down}"
        return np.mean(browser.value(f"[...{canvas}.getContext('2d').getImageData({place}, 1, 1).data]")[:3])

    assert lightness(0, 520 / 2048, 1000 / 2048) < 128 < 240 < lightness(0, 1000 / 2048, 520 / 2048)
    # The close-up starts one tile above and to the left. Between two right tiles there is a border.
    assert lightness(1, 10.5 / 32, 9.5 / 32) < 128 and lightness(1, 24 / 32, 28 / 32) < 200 < lightness(
        1, 28 / 32, 28 / 32
    )
    browser.hover(f"{errors}[1]", 10.5 / 32, 9.5 / 32)
    got = dispatch.array(2)[1001, 522]
    readout = browser.value("document.querySelectorAll('output')[1].textContent")
    assert readout.startswith(f"row 1001, column 522: expected {got - 100:g}, got {got:g}; wrong")
    assert "OpCooperativeMatrixStoreKHR" in browser.value("document.querySelector('mark').textContent")


@pytest.mark.browser
def test_hostile_names_stay_text_in_the_browser(hostile, browser):
    browser.open(hostile / "report.html")
    assert browser.value("document.querySelector('td').textContent") == SHOWN
    assert browser.value("document.querySelectorAll('img, a, script:not([type])').length") == 1
    assert not {"\x1b", "\u202e"} & set(browser.value("document.documentElement.textContent"))


def test_hostile_names_stay_text_in_markdown(hostile):
    text = (hostile / "report.md").read_text("utf-8")
    blocks = MarkdownIt().enable("table").parse(text)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    assert all(token.content.startswith("tracetool ") for token in inline if token.type == "code_inline")
    assert SHOWN in [token.content.replace("\u2060", "") for token in inline]
    assert "html_block" not in {block.type for block in blocks}
    assert not any(active in text for active in ("\x1b", "@you", "#1"))


@pytest.mark.browser
def test_ten_thousand_dispatches_are_listed_and_only_the_notable_ones_laid_out(tmp_path, lavapipe, browser):
    report(Trace((*[device_cases.scale()] * 9_999, with_wrong_tile())), tmp_path / "report", lavapipe)
    browser.open(tmp_path / "report/report.html")
    assert browser.value("document.querySelectorAll('details .verdict').length") == 10_000
    visible = "[...document.querySelectorAll('.verdict')].filter((cell) => cell.checkVisibility())"
    assert browser.value(f"{visible}.map((cell) => cell.parentNode.firstChild.textContent)") == ["9999"]


def test_a_devices_name_loses_the_names_of_this_machine_and_its_user(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "zelda")
    monkeypatch.setattr(socket, "gethostname", lambda: "hyrule.example")
    monkeypatch.setenv("SOME_TOKEN", "triforce")
    monkeypatch.setattr(privacy, "_own_names", privacy._own_names.__wrapped__)
    recorder = privacy.public_recorder(Recorder("GPU of zelda", "built on hyrule with SOME_TOKEN=triforce"))
    assert (recorder.device, recorder.driver) == ("GPU of ...", "built on ... with ...")


def test_the_pages_do_not_show_the_values_that_minimizing_removed(tmp_path, lavapipe):
    options = MinimizeOptions(keep_shader=True)
    written = report(Trace((uses_maximum(),)), tmp_path / "report", Miscompiling(lavapipe), options=options)
    assert (written.verdict, written.blame, written.original_data) == ("mismatch", "driver", False)
    text, page = ((tmp_path / "report" / name).read_text("utf-8") for name in ("report.md", "report.html"))
    assert "elements 40-43" in text and "| index 40 | 0.5 | 0 |" in text
    assert not any(f"{value:.9g}" in text + page for value in private_values())
    original, _, cut = page.partition("What is wrong in trace.zip")
    assert '"expected": null' in original and '"expected": "' not in original and '"expected": "' in cut


def test_a_finding_marks_its_instruction(tmp_path):
    written = report(Trace((reads_too_far(),)), tmp_path / "report")
    [marked] = [line for line in (tmp_path / "report/report.html").read_text("utf-8").splitlines() if "<mark>" in line]
    assert (written.blame, "OpLoad" in marked, "out-of-bounds" in marked) == ("shader", True, True)


def test_a_crash_is_reported_with_its_command(tmp_path):
    arguments = ["-o", tmp_path / "report", "--device", "lavapipe@26.0.3", "--keep-shader"]
    status, written = tracetool_json("report", ROOT / "traces/scale", *arguments)
    assert (status, written["verdict"], written["blame"], written["original_data"]) == (0, "crash", "driver", False)
    assert written["size"] == (tmp_path / "report/trace.zip").stat().st_size
    assert "tracetool replay trace.zip --device lavapipe@26.0.3\n" in (tmp_path / "report/report.md").read_text("utf-8")


def test_without_a_failure_there_is_no_trace_not_even_an_earlier_one(tmp_path, lavapipe, monkeypatch):
    monkeypatch.setattr(summary, "TRACKER_LIMIT", 100)
    assert "is over" in report(Trace((with_wrong_tile(),)), tmp_path / "report").attachment
    written = report(Trace((gemm(),)), tmp_path / "report", lavapipe, force=True)
    assert (written.verdict, written.index, written.size, written.original_data) == ("identical", None, None, False)
    assert sorted(file.name for file in (tmp_path / "report").glob("[!.]*")) == ["report.html", "report.md"]


def test_the_budget_limits_the_cutting_and_not_the_verdict(tmp_path, lavapipe):
    trace = Trace((gemm(), device_cases.scale(), with_wrong_tile()))
    written = report(trace, tmp_path / "report", lavapipe, options=MinimizeOptions(budget=1e-9))
    assert (written.verdict, written.index, written.blame) == ("mismatch", 2, "driver")
    assert "budget ran out" in written.notes[0]


def test_the_terminal_shows_where_a_matrix_is_wrong(capsys):
    wrong = np.zeros((64, 100), bool)
    wrong[8:12, 40:48] = wrong[63, 99] = True
    sketch = sketch_of(Grid(64, 100, 100), wrong.ravel())
    assert (sketch.cell, sketch.lines[2], sketch.lines[15]) == ((4, 4), "0" * 10 + "44" + "0" * 13, "0" * 24 + "1")
    print_heat_map(sketch, "")
    assert capsys.readouterr().out.splitlines()[3].startswith(" 8 " + "· " * 10 + "████· ")
