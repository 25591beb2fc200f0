from dataclasses import replace

import numpy as np
import pytest

from chain_cases import Application
from report.browser import Browser
from support import gemm
from tracetool import Trace, report
from tracetool.workflows.report.content import Row
from tracetool.workflows.report.timeline import timeline_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Dispatch 5 is wrong, and 8 makes values explode."""
    app = Application()
    x, y = app.buffer(1), app.buffer()
    for step in range(4):
        app.double(x, y, name="canary")
        app.dispatch("x[i] - 1.0", lambda values, step=step: values - 1 + (step == 2), y, x)
    app.dispatch("x[i] * 7654321.0", lambda values: values * np.float32(7654321), x, y)
    folder = tmp_path_factory.mktemp("timeline") / "report"
    report(app.trace, folder)
    return folder


@pytest.mark.browser
def test_the_timeline_shows_each_dispatch_in_its_kernels_lane(folder, tmp_path):
    browser = Browser(tmp_path)
    try:
        browser.open(folder / "report.html")
        lanes = browser.value("""[...document.querySelectorAll('.timeline g')].map((lane) =>
            [...lane.querySelectorAll('rect')].map((cell) => [cell.textContent, cell.getBoundingClientRect().x]))""")
        numbers = [[int(text.split()[1][:-1]) for text, _ in lane] for lane in lanes]
        assert numbers == [[0, 2, 4, 6], [1, 3, 5, 7], [8]]
        places = [x for _, x in sorted(cell for lane in lanes for cell in lane)]
        assert np.all(np.diff(places) > 0)
        browser.hover("document.querySelector('.timeline rect.is-failed')", 0.5, 0.5)
        assert browser.value("document.querySelector('rect:hover').textContent").startswith("Dispatch 5: mismatch")
        middle = "((box) => box.x + box.width / 2)(document.querySelector('%s').getBoundingClientRect())"
        assert browser.value(middle % ".reported") == pytest.approx(browser.value(middle % "rect.is-failed"), abs=2)
        assert browser.value("document.querySelector('.value-mark').textContent") == "Dispatch 8: values explode"
    finally:
        browser.close()


def test_the_statement_names_the_timeline_which_has_no_label_and_no_value(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert "The timeline in report.html" in page and "The timeline in report.html" in (folder / "report.md").read_text(
        "utf-8"
    )
    assert "canary" not in page and "e+07" not in page.partition('class="timeline"')[2].partition("</figure>")[0]


def test_a_long_run_keeps_its_one_failure_and_stays_small():
    base = gemm()
    kernels = [replace(base, kernel=replace(base.kernel, specialization=((0, 8), (9, n)))) for n in range(40)]
    trace = Trace([kernels[n % 39 if n != 1234 else 39] for n in range(2000)])
    rows = [Row(n, "", "", "failed" if n == 1234 else "passed", "") for n in range(2000)]
    timeline = timeline_of(trace, rows, 1234)
    assert (timeline.columns, len(timeline.lanes), timeline.reported) == (400, 25, 246)
    failed = [(lane.label, cell.column) for lane in timeline.lanes for cell in lane.cells if cell.outcome == "failed"]
    assert failed == [("kernel 39", 246)]
