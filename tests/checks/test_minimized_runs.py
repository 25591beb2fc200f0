"""`minimize` and `report` on the findings of a whole run."""

import numpy as np
import pytest

from chain_cases import SIZE, source
from checks.run_cases import EVERYTHING, IDLE, TRANSFER, TRANSFER_WRITE, Application, barrier
from support import glsl_kernel
from tracetool import check, open_trace
from tracetool.devices.base import RunOptions
from tracetool.errors import TracetoolError
from tracetool.trace.events import Barrier, Fill, Range, Submit, Unrecorded
from tracetool.workflows.minimize import MinimizeOptions, minimize
from tracetool.workflows.report.writer import report

SECRET = 1234.5


def faulty(fault):
    app = Application(offset=64)
    x, y, z = app.uploaded(SECRET), app.buffer(), app.buffer()
    for _ in range(3):
        app.add(Unrecorded("secret", (), ()), EVERYTHING)
        app.double(x, y, name="secret")
    app.add(IDLE, Submit(1))
    if fault == "barrier":
        app.double(x, y, barrier=None)
        app.add(barrier((TRANSFER, TRANSFER_WRITE)))
    elif fault == "unwritten":
        y = app.buffer(SECRET)
        app.add(Fill(Range(y, 0, SIZE // 2), 7), EVERYTHING)
    elif fault == "upload":
        app.copy(app.uploaded(np.where(np.arange(64) == 9, np.nan, SECRET)), y)
        app.add(EVERYTHING)
    elif fault == "in flight":
        app.double(x, z)
        app.rewrite(y := x, 2 * SECRET)
        app.add(Submit(1))
    app.double(y, z, name="secret")
    app.double(z, app.buffer())
    return app


@pytest.mark.parametrize(("fault", "count"), [("barrier", 2), ("unwritten", 1), ("upload", 1), ("in flight", 2)])
def test_the_small_trace_shows_the_finding_and_nothing_private(fault, count, tmp_path):
    app = faulty(fault)
    [(index, kind, _)] = app.findings()
    made = report(app.trace, tmp_path / "report")
    assert (made.index, made.blame, made.original_data) == (index, "application", False)
    assert f"{kind.capitalize()} in dispatch {index}" in (tmp_path / "report/report.md").read_text("utf-8")

    small = open_trace(tmp_path / "report/trace.zip")
    [finding] = [finding for each in check(small).dispatches for finding in each.findings]
    assert (finding.kind, finding.fix, len(small.dispatches)) == (kind, app.found[0].fix, count)
    assert finding.message[-30:] == app.found[0].message[-30:]
    assert len(small.timeline.events) <= 10 and "secret" not in repr([*small.timeline.events, *small.dispatches])
    assert sum(isinstance(each, Barrier) for each in small.timeline.events) <= 1
    for memory in (memory for each in small.dispatches for memory in each.memories):
        for data in filter(None, (memory.before, memory.after)):
            assert not (data.read().view(np.float32) > 1000).any()


def test_a_made_up_count_does_not_use_up_the_budget():
    app = Application()
    text = source("0").replace("y[i] = 0", "y[i] = 0; for (uint k = 0; k < floatBitsToUint(x[0]); k++) y[i] += x[i]")
    one = np.uint32(1).view(np.float32)
    app.dispatch("x[i]", np.copy, app.buffer(one), app.buffer(), kernel=glsl_kernel(text.replace("writeonly", "")))
    assert minimize(app.trace, options=MinimizeOptions(run=RunOptions(timeout=1e6))).notes == ()


def test_a_nan_in_padding_is_nothing_to_minimize():
    app = Application()
    x, y = app.uploaded(np.where(np.arange(64) < 32, 1, -1)), app.buffer()
    app.compute("sqrt(x[i])", np.sqrt, x, y)
    app.first_half(y, app.buffer())
    with pytest.raises(TracetoolError, match="nothing to minimize"):
        minimize(app.trace)
